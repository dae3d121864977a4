"""`hushsum.simulate` on arrays beside `hushsum simulate` on the same arrays in cached files, in turns.

python bench/python_vs_command.py target/release/hushsum
"""

import os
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
    ("median", 5, 200, 2_000, {"bits": 10}),
]
TURNS = 7


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall time, and CPU time with that of children."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - wall, sum(os.times()[:4]) - cpu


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
    (wall, cpu), (python_wall, python_cpu) = np.min(turns, axis=0)
    print(f"{rule} of {parties} x {tensors} x {values} {options}")
    print(f"  wall: the command {wall:.2f} s, Python {python_wall / wall:.2f} times that")
    print(f"  CPU:  the command {cpu:.2f} s, Python {python_cpu / cpu:.2f} times that")


if __name__ == "__main__":
    for case in CASES:
        compare(sys.argv[1], *case)
