"""The CPU time of `hushsum.plain("median", ...)` beside `numpy.median`, on all threads together."""

import time
from collections.abc import Callable
from functools import partial

import hushsum
import numpy as np

SHAPES = [
    (100, 79_510, "float32"),
    (5, 2_000_000, "float32"),
    (20, 431_080, "float16"),
    (1_000, 10_000, "float32"),
    (10_000, 1_000, "float32"),
    (50, 100_000, "float64"),
    (100, 1_000, "float32"),
]


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    for parties, values, dtype in SHAPES:
        updates = np.random.default_rng(0).standard_normal((parties, values), np.float32).astype(dtype)
        both = partial(hushsum.plain, "median", updates), partial(np.median, updates, axis=0)
        ours, theirs = np.min([[seconds(work) for work in both] for _ in range(3)], axis=0)
        print(f"{parties} x {values} {dtype}: {ours:.4f} s, numpy {theirs:.4f} s: {theirs / ours:.1f} times")


if __name__ == "__main__":
    main()
