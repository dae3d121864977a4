"""Trains a classifier across many parties, while some of them attack. docs/training.md has the results."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path

import attacks
import dataset
import hushsum
import rules
from training import Settings, train


def number(kind: type[int] | type[float], fits: Callable[[float], bool], what: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if fits(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {what}")

    return parse


def options() -> argparse.ArgumentParser:
    whole = number(int, lambda value: value >= 0, "a whole number")
    count = number(int, lambda value: value > 0, "a whole number above 0")
    positive = number(float, lambda value: 0 < value < math.inf, "a positive number")
    fraction = number(float, lambda value: 0 <= value < 1, "at least 0 and below 1")

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "--data", type=Path, default=dataset.FASHION_MNIST, help="a folder of IDX files, named as MNIST's are"
    )
    add("--parties", type=count, help="all parties, with the attackers")
    add("--attackers", type=whole, help="how many of them attack; None means a quarter")
    add("--attack", choices=attacks.NAMES, help="what the attackers send")
    add("--cheat", help="how they also cheat in the protocol: a name from `hushsum simulate --help`")
    add("--alpha", type=positive, help="the Dirichlet parameter of the split; small is uneven")
    add("--rule", choices=rules.NAMES, help="how updates are aggregated")
    add("--bits", type=count, help="steps of the search, or bits of a mean; None means the rule's default")
    add("--range", type=positive, help="clip values to this; with the median and --bits, the linear search")
    add("--plain", action="store_true", help="skip the cryptography; the result is the same, bit for bit")
    add("--steps", type=count, help="aggregations, each of one batch from each party")
    add("--learning-rate", type=positive, help="that of the first step; None means 0.05, or 0.001 for sign")
    add("--schedule", choices=["linear", "constant"], help="whether the learning rate falls to zero")
    add("--momentum", type=fraction, help="how much of its last update a party keeps")
    add("--batch", type=count, help="examples in a party's batch")
    add("--hidden", type=count, help="units in the hidden layer")
    add("--test-every", type=count, help="steps between measurements of the test accuracy")
    add("--seed", type=whole, help="fixes the split, the first model and the batches")
    add("--json", action="store_true", help="print the whole report as JSON")
    parser.set_defaults(**{**vars(Settings()), "attackers": None, "learning_rate": None})
    return parser


def conflict(settings: Settings) -> str | None:
    """Why these settings cannot run, as far as hushsum would not say so itself."""
    if settings.attackers >= settings.parties:
        return "--attackers must be fewer than --parties"
    if settings.cheat and (settings.plain or not settings.attackers):
        return "--cheat needs attackers and the real protocol, so no --plain"
    if settings.rule == "trimmed-mean":
        if not settings.plain:
            return "no protocol computes the trimmed mean; add --plain"
        if 2 * settings.attackers >= settings.parties:
            return "the trimmed mean needs fewer than half of the parties to be attackers"
        if settings.bits or settings.range:
            return "the trimmed mean takes no --bits or --range"
    return None


def main() -> None:
    parser = options()
    chosen = vars(parser.parse_args())
    folder, as_json = chosen.pop("data"), chosen.pop("json")
    if chosen["attackers"] is None:
        chosen["attackers"] = chosen["parties"] // 4
    if chosen["learning_rate"] is None:
        chosen["learning_rate"] = rules.SIGN_RATE if chosen["rule"] == "sign" else Settings.learning_rate
    settings = Settings(**chosen)
    if reason := conflict(settings):
        parser.error(reason)

    def show(step: int, accuracy: float) -> None:
        print(f"step {step}: {accuracy:.4f}", file=sys.stderr)

    try:
        report = train(settings, dataset.load(folder), show)
    except (dataset.DataError, hushsum.InputError) as error:
        parser.exit(2, f"error: {error}\n")
    except hushsum.AggregationError as error:
        parser.exit(1, f"error: {error}\n")
    if as_json:
        print(json.dumps(report))
        return
    for name in "accuracy", "peak_accuracy", "diverged", "model_sha256", "wall_s", "cpu_s", "protocol":
        print(f"{name}: {report[name]}")


if __name__ == "__main__":
    main()
