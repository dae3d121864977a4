"""Runs a case through one of the interfaces, each rule in fresh processes."""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from command import BINARY, TIMER
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from sites import Ended, Process, Sites, succeed

from .cases import RULES, Case

# The most values of a result that are compared with NumPy's.
SAMPLE = 50_000


@dataclass(frozen=True)
class Cost:
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{1000 * self.cpu_s:,.0f} / {self.peak_mb:,.0f}"


@dataclass(frozen=True)
class Trial:
    case: Case
    rule: str
    options: dict[str, Any]
    files: list[Path]
    output: Path

    @property
    def settings(self) -> list[str]:
        return [self.rule, *(f"--{name}={value}" for name, value in self.options.items())]

    def run(self, *command: object) -> Ended:
        words = ["env", f"HUSHSUM_SIMD={self.case.simd}", *map(str, command)]
        return succeed([Process(self.output.parent, "trial", words)])[0]


def measure(case: Case) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{party}.safetensors") for party in range(case.parties)]
        for party, file in enumerate(files):
            save_file(_update(case, party), file)
        output = Path(folder, "result.safetensors")
        return {name: WAYS[case.way](Trial(case, *RULES[name], files, output)) for name in case.rules}


def _update(case: Case, party: int) -> dict[str, NDArray[Any]]:
    """Floats in (-1, 1), or zeros and ones. No protocol's time depends on the values."""
    values = 2 * np.random.default_rng(party).random(case.values, np.float32) - 1
    dtype = ml_dtypes.bfloat16 if case.dtype == "bfloat16" else case.dtype
    values = (values if "float" in case.dtype else values > 0).astype(dtype)
    return {f"tensor.{index:04}": part for index, part in enumerate(np.split(values, case.tensors))}


def _tolerance(trial: Trial) -> float:
    """A step of the grid, and a rounding to the dtype. An integer mean of zeros and ones may round a tie."""
    rounding = {"float16": 2**-10, "bfloat16": 2**-7}.get(trial.case.dtype, 1e-6)
    return float(rounding + (2.0 ** (1 - trial.options["bits"]) if "bits" in trial.options else 0))


def _check_report(trial: Trial, report: dict[str, Any]) -> None:
    """The simulator compares the whole result with float64 arithmetic in the clear."""
    assert report["max_error"] <= _tolerance(trial), (trial.settings, report["max_error"])


def _check_values(trial: Trial, result: NDArray[Any]) -> None:
    stack = np.stack([next(iter(load_file(file).values()))[:SAMPLE] for file in trial.files]).astype(float)
    ranked = np.sort(stack, axis=0)[int(trial.options.get("q", 0.5) * len(stack))]
    expected = {
        "sum": stack.sum(axis=0),
        "median": ranked,
        "quantile": ranked,
        "sign": np.sign(ranked),
    }
    np.testing.assert_allclose(
        result[:SAMPLE], expected.get(trial.rule, stack.mean(axis=0)), 0, _tolerance(trial)
    )


def _rust(trial: Trial) -> Cost:
    arguments = [*trial.files, f"--output={trial.output}", *trial.case.faults, "--", *trial.settings]
    ended = trial.run(TIMER, "simulate", *arguments)
    [timed] = ended.report["runs"]
    _check_report(trial, timed["report"])
    return Cost(timed["cpu_s"], ended.peak_mb)


def _command(trial: Trial) -> Cost:
    ended = trial.run(BINARY, "simulate", *trial.settings, *trial.files, f"--output={trial.output}", "--json")
    _check_report(trial, ended.report)
    return Cost(ended.cpu_s, ended.peak_mb)


def _in_python(trial: Trial) -> Cost:
    script, output = Path(__file__).parents[1] / "in_python.py", trial.output.with_suffix(".npy")
    ended = trial.run(
        sys.executable, script, trial.case.way, trial.rule, json.dumps(trial.options), output, *trial.files
    )
    _check_values(trial, np.load(output))
    return Cost(ended.report["cpu_s"], ended.peak_mb)


def _network(trial: Trial) -> Cost:
    """All processes' CPU time, and the memory of the largest. The sites draw the same inputs as `_update`."""
    case, settings = trial.case, " ".join([*trial.settings, "--timeout=600"])
    with (
        tempfile.TemporaryDirectory() as folder,
        Sites(BINARY, Path(folder), settings, case.parties, case.values) as sites,
    ):
        server = sites.serve("wide")
        ended = succeed([sites.join(party, "wide") for party in range(case.parties)] + server)
        for party in range(case.parties):
            _check_values(trial, np.load(Path(folder, f"o{party}.npy")))
    return Cost(sum(end.cpu_s for end in ended), max(end.peak_mb for end in ended))


WAYS: dict[str, Callable[[Trial], Cost]] = {
    "rust": _rust,
    "command": _command,
    "python": _in_python,
    "flower": _in_python,
    "network": _network,
}
