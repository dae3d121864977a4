"""The CPU time of a private median, summed over all parties, beside `numpy.median` on the same inputs."""

import tempfile
import time
from pathlib import Path

import numpy as np
from command import hushsum

PARTIES, FAULTY, VALUES, STEPS, REPEATS = 100, 24, 500_000, 10, 3


def main() -> None:
    inputs = np.random.default_rng(0).uniform(-1, 1, (PARTIES, VALUES)).astype(np.float32)
    upper_median = np.partition(inputs, PARTIES // 2, axis=0)[PARTIES // 2]
    clear, private = [], []
    with tempfile.TemporaryDirectory() as folder:
        files, output = [Path(folder, f"{party}.npy") for party in range(PARTIES)], Path(folder, "median.npy")
        for file, update in zip(files, inputs, strict=True):
            np.save(file, update)
        for _ in range(REPEATS):
            started = time.process_time()
            np.median(inputs, axis=0)
            clear.append(time.process_time() - started)

            options = f"--faulty {FAULTY} --bits {STEPS} --range 1".split()
            run = hushsum("simulate", "median", *files, *options, "--output", output)
            private.append(run.report["cpu_s"]["total"])
            assert np.abs(np.load(output) - upper_median).max() <= 2.0**-STEPS
    ours, theirs = min(private), min(clear)
    print(f"numpy.median {theirs:.2f} s, hushsum {ours:.2f} s: {ours / theirs:.1f} times")


if __name__ == "__main__":
    main()
