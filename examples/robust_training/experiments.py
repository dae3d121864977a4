"""Prints the tables of docs/training.md and draws its plots. Every run is in plain mode.

It takes about 40 minutes of CPU. Stop it at any time: it goes on from the runs that it has kept.
"""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dataset
import matplotlib.pyplot as plt
import numpy as np
from rules import SIGN_RATE
from runs import Runs
from training import Settings

ROOT = Path(__file__).resolve().parents[2]
PLAIN = Settings(plain=True)
ALPHAS, SEEDS = (0.1, 0.5, 1, 100), (0, 1, 2)
TUNED = {"ipm": "IPM", "alie": "ALIE"}
# Peak accuracy on Fashion-MNIST in arXiv 2606.19129v2, for each alpha.
PAPER = {
    ("ipm", "median"): (0.15, 0.58, 0.71, 0.77),
    ("ipm", "trimmed-mean"): (0.33, 0.62, 0.71, 0.78),
    ("alie", "median"): (0.59, 0.73, 0.77, 0.82),
    ("alie", "trimmed-mean"): (0.53, 0.68, 0.75, 0.81),
}
# A range, and the numbers of steps to try with it.
SEARCHES = {
    "float": (None, (6, 7, 8, 9, 10, 12)),
    "linear, range 1": (1, (6, 8, 10, 12)),
    "linear, range 1/64": (1 / 64, (2,)),
}
SIGN = replace(PLAIN, rule="sign", learning_rate=SIGN_RATE)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [head, ["---"] * len(head), *rows]
    print(*("| " + " | ".join(map(str, line)) + " |" for line in lines), "", sep="\n")


def reports(runs: Runs, settings: Settings, seeds: Sequence[int]) -> list[dict[str, Any]]:
    return [runs.report(replace(settings, seed=seed)) for seed in seeds]


def spread(found: list[dict[str, Any]], key: str) -> str:
    """The mean over the seeds, with the standard deviation if there are several."""
    values = [report[key] for report in found]
    text = f"{np.mean(values):.3f}" + (f" ± {np.std(values, ddof=1):.3f}" if len(values) > 1 else "")
    return text.replace("0.", ".")


def peak_and_final(runs: Runs, settings: Settings, seeds: Sequence[int]) -> list[str]:
    return [spread(reports(runs, settings, seeds), key) for key in ("peak_accuracy", "accuracy")]


def final(runs: Runs, settings: Settings) -> str:
    report = runs.report(settings)
    return "diverges" if report["diverged"] else spread([report], "accuracy")


def the_papers_table(runs: Runs) -> None:
    rows = []
    for attack, name in TUNED.items():
        for at, alpha in enumerate(ALPHAS):
            row: list[object] = [name, alpha]
            for rule in "median", "trimmed-mean":
                row += peak_and_final(runs, replace(PLAIN, attack=attack, alpha=alpha, rule=rule), SEEDS)
                row.append(f"{PAPER[attack, rule][at]:.2f}".lstrip("0"))
            rows.append(row)
    table(["Attack", "Alpha", "Median, peak", "final", "paper", "Trimmed mean, peak", "final", "paper"], rows)


def beside_the_mean(runs: Runs) -> None:
    rows = [
        [name, *(final(runs, replace(PLAIN, attack=attack, rule=rule)) for rule in ("mean", "median"))]
        for attack, name in {"none": "none", **TUNED}.items()
    ]
    table(["Attack", "Mean", "Median"], rows)


def search_steps(runs: Runs) -> None:
    choices = [("exact", 32, PLAIN)]
    for name, (bound, counts) in SEARCHES.items():
        choices += [(name, steps, replace(PLAIN, bits=steps, range=bound)) for steps in counts]
    choices.append(("sign vote", 2, SIGN))
    rows = [
        [name, steps, *(final(runs, replace(settings, attack=attack)) for attack in TUNED)]
        for name, steps, settings in choices
    ]
    table(["Search", "Steps", *TUNED.values()], rows)


def uneven_data(runs: Runs) -> None:
    rows = []
    # A range that is far behind under IPM gets no further run.
    for attack, bounds in ("ipm", (0.001, 0.01)), ("alie", (0.001,)):
        choices = [(PLAIN, SEEDS), (SIGN, SEEDS), (PLAIN, SEEDS[:1])]
        for rule in "clip-to-previous", "clip-to-median":
            choices += [(replace(PLAIN, rule=rule, bits=8, range=bound), SEEDS[:1]) for bound in bounds]
        for settings, seeds in choices:
            found = peak_and_final(runs, replace(settings, alpha=0.1, attack=attack), seeds)
            rows.append([TUNED[attack], f"`{settings.rule}`", settings.range or "", len(seeds), *found])
    table(["Attack", "Rule", "Range", "Seeds", "Peak", "Final"], rows)


def plot_curves(runs: Runs, file: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    for panel, (attack, name) in zip(panels, TUNED.items(), strict=True):
        for color, alpha in enumerate(ALPHAS):
            for rule, style in ("median", "-"), ("trimmed-mean", ":"):
                found = reports(runs, replace(PLAIN, attack=attack, alpha=alpha, rule=rule), SEEDS)
                curve = np.mean([report["curve"] for report in found], axis=0)
                panel.plot(*curve.T, style, color=f"C{color}", label=f"{rule}, alpha {alpha}")
        panel.set(title=name, xlabel="training step")
    panels[0].set(ylabel="test accuracy")
    save(figure, f"100 parties, 25 attackers. Computed in plaintext; mean of {len(SEEDS)} seeds", file)


def plot_search_steps(runs: Runs, file: Path) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (attack, name) in zip(panels, TUNED.items(), strict=True):
        exact = replace(PLAIN, attack=attack)
        panel.axhline(runs.report(exact)["accuracy"], color="gray", linestyle="--", label="exact, 32 steps")
        for search, (bound, counts) in SEARCHES.items():
            found = [runs.report(replace(exact, bits=steps, range=bound))["accuracy"] for steps in counts]
            panel.plot(counts, found, "o-", label=search)
        panel.set(title=name, xlabel="search steps")
    panels[0].set(ylabel="final test accuracy")
    save(figure, "100 parties, 25 attackers, alpha 1. Computed in plaintext; one seed", file)


def save(figure: Any, title: str, file: Path) -> None:
    for panel in figure.axes:
        panel.grid(alpha=0.3)
    figure.suptitle(title)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4,
        frameon=False,
        fontsize="small",
    )
    plt.rcParams.update({"svg.hashsalt": "hushsum", "svg.fonttype": "none"})
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs",
        type=Path,
        default=ROOT / "target" / "training-runs.jsonl",
        help="keeps finished runs; delete it when the code changes",
    )
    parser.add_argument("--plots", type=Path, default=ROOT / "docs", help="the folder for the plots")
    options = parser.parse_args()
    for folder in options.runs.parent, options.plots:
        folder.mkdir(parents=True, exist_ok=True)
    runs = Runs(options.runs, dataset.FASHION_MNIST)
    for print_table in the_papers_table, beside_the_mean, search_steps, uneven_data:
        print_table(runs)
    plot_curves(runs, options.plots / "training-curves.svg")
    plot_search_steps(runs, options.plots / "training-search.svg")


if __name__ == "__main__":
    main()
