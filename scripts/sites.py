"""A federation in a scratch folder, run as real processes. The scripts beside this one share it."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# No process outlives this many seconds.
LIMIT_S = 3600


def release_build() -> Path:
    target = os.environ.get("CARGO_TARGET_DIR", Path(__file__).resolve().parent.parent / "target")
    return Path(target, "release", "hushsum").resolve()


@dataclass
class Ended:
    status: int
    cpu_s: float
    peak_mb: float
    report: dict[str, Any]
    log: str


class Process:
    """A command under GNU time, since a child of Python starts with Python's peak memory."""

    def __init__(self, folder: Path, name: str, command: Sequence[str]) -> None:
        self.out, self.log, self.peak = (folder / f"{name}.{kind}" for kind in ("json", "log", "peak"))
        timed = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={self.peak}", *command]
        with self.out.open("w") as out, self.log.open("w") as log:
            self.child = subprocess.Popen(timed, cwd=folder, stdout=out, stderr=log, start_new_session=True)

    def kill(self) -> None:
        if self.child.returncode is None:
            os.killpg(self.child.pid, signal.SIGKILL)

    def wait(self) -> Ended:
        limit = threading.Timer(LIMIT_S, self.kill)
        limit.daemon = True
        limit.start()
        _, status, usage = os.wait4(self.child.pid, 0)
        limit.cancel()
        self.child.returncode = os.waitstatus_to_exitcode(status)
        return Ended(
            status=self.child.returncode,
            cpu_s=usage.ru_utime + usage.ru_stime,
            peak_mb=int(self.peak.read_text() or 0) * 1024 / 1e6,
            report=json.loads(self.out.read_text() or "{}"),
            log=self.log.read_text(),
        )


class Sites:
    """Parties with random float32 updates in (-0.9, 0.9), which keeps them out of the wider outermost cells
    of a linear search. Leaving the `with` block ends their processes."""

    def __init__(self, binary: Path, folder: Path, settings: str, parties: int, dim: int) -> None:
        self.binary, self.folder, self.parties = str(binary), folder, parties
        self.started: list[Process] = []
        init = [self.binary, "init", str(folder), "--parties", str(parties), "--rule", *settings.split()]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
        self.file = folder / "federation.toml"
        self.has_server = "\n[server]" in self.file.read_text()
        for party in range(parties):
            uniform = np.random.default_rng(party).random(dim, np.float32)
            np.save(folder / f"p{party}.npy", 1.8 * uniform - 0.9)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.started:
            process.kill()

    def run(self, name: str, args: str, prefix: Sequence[str] = ()) -> Process:
        self.started.append(Process(self.folder, name, [*prefix, self.binary, *args.split(), "--json"]))
        return self.started[-1]

    def serve(self, round_id: str, prefix: Sequence[str] = ()) -> list[Process]:
        args = f"serve federation.toml --key server.key --id {round_id}"
        return [self.run("server", args, prefix)] if self.has_server else []

    def join(self, party: int, round_id: str, prefix: Sequence[str] = ()) -> Process:
        files = f"--key party-{party}.key --input p{party}.npy --output o{party}.npy"
        args = f"join federation.toml {files} --id {round_id} --allow-repeat --log info"
        return self.run(f"party-{party}", args, prefix)

    def sample(self, prefix: str, parties: Sequence[int]) -> NDArray[np.float64]:
        """About 100,000 evenly spaced values of each party's input ("p") or output ("o")."""
        arrays = (np.load(self.folder / f"{prefix}{party}.npy", mmap_mode="r") for party in parties)
        return np.stack([array[:: max(1, len(array) // 100_000)].astype(np.float64) for array in arrays])

    def error(self, report: dict[str, Any]) -> float:
        """How far the included parties' results are from NumPy's mean, or from the median's bracket."""
        included = report["included"]
        inputs, results = self.sample("p", included), self.sample("o", included)
        assert (results == results[0]).all(), "the parties have different results"
        if report["rule"] == "mean":
            return float(np.abs(results[0] - inputs.mean(axis=0)).max())
        ranked, rank = np.sort(inputs, axis=0), self.parties // 2
        bracket = ranked[rank - (self.parties - len(included))], ranked[rank]
        return float(np.abs(results[0] - np.clip(results[0], *bracket)).max())


def succeed(processes: Sequence[Process]) -> list[Ended]:
    ended = [process.wait() for process in processes]
    for end in ended:
        assert end.status == 0, end.log
    return ended
