"""What all races share: inputs, our side, and the form of a result."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from command import TIMER, run
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Result:
    work: str
    peer: str
    peer_s: float
    our_s: float
    # The least that the peer's time over ours should be.
    target: float | None = None
    peer_note: str = ""
    our_note: str = ""

    @property
    def ratio(self) -> float:
        return self.peer_s / self.our_s


@dataclass(frozen=True)
class Timed:
    """The result of some runs, the report of the one with the median cost, and the median wall time."""

    value: Array
    report: dict[str, Any]
    wall_s: float

    @property
    def cpu_s(self) -> float:
        return float(self.report["cpu_s"]["total"])


@dataclass(frozen=True)
class Track:
    """One row of inputs for each party, and the same in files."""

    inputs: Array
    folder: Path

    def ours(self, settings: str, *options: str, runs: int = 1, cores: Sequence[int] = ()) -> Timed:
        files = [self.folder / f"{party}.npy" for party in range(len(self.inputs))]
        output = self.folder / "result.npy"
        arguments = [*files, f"--output={output}", f"--runs={runs}", *options, "--", *settings.split()]
        timed = run(TIMER, "simulate", *arguments, cores=cores).report["runs"]
        reports = sorted((each["report"] for each in timed), key=lambda report: report["cpu_s"]["total"])
        return Timed(np.load(output), reports[runs // 2], median(each["wall_s"] for each in timed))

    def base(self) -> tuple[Array, str]:
        """A global model with values like the inputs', and the option that gives it to `ours`."""
        model = np.random.default_rng(1).random(len(self.inputs[0]), np.float32) * 2 - 1
        np.save(self.folder / "base.npy", model)
        return model, f"--base={self.folder / 'base.npy'}"

    def middles(self) -> Array:
        """The lower and the upper median."""
        ranks = [(len(self.inputs) - 1) // 2, len(self.inputs) // 2]
        return np.asarray(np.partition(self.inputs, ranks, axis=0)[ranks])


@contextmanager
def track(parties: int, values: int, bits: int = 24) -> Iterator[Track]:
    """Float32 inputs, drawn evenly from the 2**bits points of (-1, 1] that are multiples of their step."""
    half = 2 ** (bits - 1)
    points = np.random.default_rng(0).integers(1 - half, half + 1, (parties, values), np.int32)
    inputs = points.astype(np.float32) / half
    with tempfile.TemporaryDirectory() as folder:
        for party, update in enumerate(inputs):
            np.save(Path(folder, f"{party}.npy"), update)
        yield Track(inputs, Path(folder))


def check(who: str, result: Array, expected: Array, tolerance: float) -> None:
    """Where `expected` has two rows, either is right."""
    if expected.ndim == 2:
        expected = np.choose(np.abs(expected - result).argmin(axis=0), expected)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance, err_msg=f"{who} is wrong")


def drop(parties: Sequence[int]) -> list[str]:
    return [f"--drop={party}" for party in parties]
