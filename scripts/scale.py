"""Measures the CPU time and peak memory of real processes on loopback, and checks their results.

    cargo build --release && python scripts/scale.py [large] [server] [clients] [tree]

It needs NumPy, GNU time and 10 GB of temporary disk space. The 1,000 processes of `clients` take about 20 GB
of memory together.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sites import Ended, Sites, release_build, succeed

SEARCH = "median --bits 10 --range 1"


@contextmanager
def federation(binary: Path, settings: str, parties: int, dim: int) -> Iterator[Sites]:
    # All sites share this machine's cores, so a round takes as long as all of theirs together.
    with (
        tempfile.TemporaryDirectory() as folder,
        Sites(binary, Path(folder), f"{settings} --timeout 600", parties, dim) as sites,
    ):
        yield sites


def aggregate(sites: Sites, round_id: str) -> list[Ended]:
    """The parties' ends, and then the server's."""
    server = sites.serve(round_id)
    ended = succeed([sites.join(party, round_id) for party in range(sites.parties)] + server)
    assert all(end.report["counted"] == sites.parties for end in ended)
    return ended


def measure(binary: Path, settings: str, parties: int, dim: int) -> None:
    with federation(binary, settings, parties, dim) as sites:
        start = time.monotonic()
        ended = aggregate(sites, "one")
        wall, report = time.monotonic() - start, ended[0].report
        error = sites.error(report)
    assert error <= (1e-6 if report["rule"] == "mean" else 2**-10), error
    peak = max(end.peak_mb for end in ended[:parties])
    print(f"{settings}, {parties} parties, {dim:,} values: {wall:.1f} s, error {error:.1e}")
    if "tree" in report["plan"]:
        print(f"  committees in each level: {report['plan']['tree']['levels']}")
    cpu = [end.cpu_s for end in ended[:parties]]
    print(f"  party: {statistics.mean(cpu):.2f} s CPU (most {max(cpu):.2f}), peak {peak:.0f} MB", end="")
    print(f" = {peak / (4e-6 * dim):.2f} x its update")
    for server in ended[parties:]:
        print(f"  server: {server.cpu_s:.2f} s CPU, peak {server.peak_mb:.0f} MB")


def main() -> None:
    sizes = {
        "large": [("mean", 5, 10**8), (SEARCH, 5, 10**8)],
        "server": [("mean", parties, 10**7) for parties in (5, 10, 20, 40)],
        "clients": [("mean --faulty 100 --dropouts 100", 1000, 10**5)],
        "tree": [(f"{SEARCH} --faulty 3 --committees 6", 120, 10**4)],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(sizes))
    parser.add_argument("--binary", type=Path, default=release_build())
    args = parser.parse_args()
    for part in args.parts:
        print(f"== {part}", flush=True)
        for size in sizes[part]:
            measure(args.binary, *size)


if __name__ == "__main__":
    main()
