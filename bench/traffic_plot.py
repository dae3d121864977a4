"""Plots the busiest party's bytes against the number of parties, into docs/traffic.svg.

Lines are planned. Markers are measured, by the runs that this script makes; --quick leaves out the slow ones.
"""

import argparse
from typing import Any

import matplotlib.pyplot as plt
from command import ROOT, hushsum

PLANNED = [round(10 ** (exponent / 4)) for exponent in range(4, 25)]


def median(command: str, parties: int, *extra: str) -> dict[str, Any]:
    options = f"--parties {parties} --faulty {parties // 10} --dim 1 --bits 10 --range 1 --seed beacon"
    return hushsum(command, "median", *options.split(), *extra).report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    most_measured = 100 if parser.parse_args().quick else PLANNED[-1]

    figure, axes = plt.subplots(figsize=(9, 5.5), layout="constrained")

    def measured(color: str, sizes: list[int], *extra: str) -> None:
        sizes = [parties for parties in sizes if parties <= most_measured]
        reports = [median("simulate", parties, *extra) for parties in sizes]
        for report in reports:
            print(
                report["parties"],
                *extra,
                report["bytes"],
                report["cpu_s"],
                f"error {report['max_error']:.1e}",
            )
        marker = "D" if "--sampled" in extra else "o"
        axes.plot(sizes, [report["bytes"]["party_max"] for report in reports], marker, color=color)

    for engine, color in [("bgw", "tab:red"), ("batched", "tab:blue")]:
        plans = [median("plan", parties, "--engine", engine) for parties in PLANNED]
        for topology, style, traffic in [
            ("all to all", ":", [plan["alternatives"]["all_to_all"] for plan in plans]),
            ("one committee for all", "--", [plan["alternatives"]["one_committee"] for plan in plans]),
            ("tree", "-", [plan["bytes"]["party_max"] for plan in plans]),
        ]:
            axes.plot(PLANNED, [float(y) for y in traffic], style, color=color, label=f"{engine}, {topology}")
    measured("tab:red", [10, 18, 32], "--engine", "bgw")
    measured("tab:blue", [10, 32, 100, 316, 1000])
    measured("tab:blue", [100, 316], "--committees", "1")
    measured("tab:blue", [10_000, 1_000_000], "--sampled")

    axes.plot([], [], "ko", label="measured, every party real")
    axes.plot([], [], "kD", label="measured, sampled run")
    axes.set(
        xscale="log", yscale="log", xlabel="parties", ylabel="bytes sent and received at the busiest party"
    )
    axes.set_title("Median of one coordinate in 10 steps, a tenth faulty. Lines are planned, not measured")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    plt.rcParams.update({"svg.hashsalt": "hushsum", "svg.fonttype": "none"})
    figure.savefig(ROOT / "docs" / "traffic.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
