"""`hushsum.simulate` on arrays beside `hushsum simulate` on the same arrays in cached files, in turns.

python bench/python_vs_command.py target/release/hushsum
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hushsum
import numpy as np

CASES: list[tuple[str, int, int, int, dict[str, Any]]] = [
    # Rule, parties, tensors, values in each, options.
    ("mean", 10, 1, 5_000_000, {}),
    ("mean", 5, 200, 50_000, {"bits": 16, "range": 1}),
    ("mean", 100, 1, 100_000, {}),
    ("mean", 10, 2_000, 10, {}),
    ("median", 5, 200, 2_000, {"bits": 10}),
]
TURNS = 7


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall time, and CPU time with that of children."""
    wall, cpu = time.perf_counter(), cpu_seconds()
    work()
    return time.perf_counter() - wall, cpu_seconds() - cpu


def compare(
    command: str, rule: str, parties: int, tensors: int, values: int, options: dict[str, Any]
) -> None:
    random = np.random.default_rng(0)
    updates = [[random.random(values, np.float32) for _ in range(tensors)] for _ in range(parties)]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{party}.npz") for party in range(parties)]
        for file, update in zip(files, updates, strict=True):
            np.savez(file, *update)
        line = [command, "simulate", rule, *map(str, files), f"--output={folder}/out.npz"]
        line += [f"--{name}={value}" for name, value in options.items()]
        turns = [
            (
                seconds(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL)),
                seconds(lambda: hushsum.simulate(rule, updates, **options)),
            )
            for _ in range(TURNS)
        ]
    print(f"{rule} of {parties} x {tensors} x {values} {options}")
    # A machine's speed drifts, so each turn is set against its neighbour, and not against the best of all.
    for clock, (command_s, python_s) in zip(("wall", "CPU"), np.transpose(turns), strict=True):
        low, middle, high = np.quantile(python_s / command_s, [0, 0.5, 1])
        ratio = f"{middle:.2f} times that ({low:.2f} to {high:.2f})"
        print(f"  {clock:4}: the command {np.median(command_s):.2f} s, Python {ratio}")


if __name__ == "__main__":
    for case in CASES:
        compare(sys.argv[1], *case)
