"""The aggregation rules, and the two ways to run them: in the clear, or through the real protocol."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import hushsum
import numpy as np
from dataset import Floats

# `hushsum.plain`, or a `Protocol`.
Engine = Callable[..., Floats]

NAMES = ["median", "mean", "sign", "bounded-mean", "clip-to-previous", "clip-to-median", "trimmed-mean"]
# Steps of the float search that find the sign and the power of two.
COARSE_BITS = 9
# The sign moves every parameter by the whole learning rate, so it needs a smaller one.
SIGN_RATE = 0.001


@dataclass
class Protocol:
    """Runs every party through the real protocol, and adds up the cost."""

    attackers: range
    cheat: str | None
    cost: Counter[str] = field(default_factory=Counter)
    excluded: set[int] = field(default_factory=set)

    def __call__(self, rule: str, updates: list[Floats], **options: Any) -> Floats:
        if self.cheat is not None:
            options.update(cheat=self.cheat, cheaters=self.attackers)
        result = hushsum.simulate(rule, updates, faulty=len(self.attackers) or None, **options)
        report = result.report
        self.cost.update(
            rounds=report["rounds"],
            cpu_s=report["cpu_s"]["total"],
            bytes_total=report["bytes"]["total"],
            bytes_party_max=report["bytes"]["party_max"],
        )
        self.excluded |= set(range(len(updates))) - set(report["included"])
        return result.value


@dataclass(frozen=True)
class Rule:
    name: str
    attackers: int
    bits: int | None
    range: float | None

    def apply(self, engine: Engine, updates: list[Floats], previous: Floats) -> Floats:
        # Values beyond a range are clipped: an attacker gains nothing by being refused.
        options = {"bits": self.bits, "range": self.range, "clip": self.range is not None}
        clipped = {**options, "clip": True}
        match self.name:
            case "trimmed-mean":
                return trimmed_mean(updates, self.attackers)
            case "bounded-mean":
                return engine("bounded-mean", updates, **clipped)
            case "clip-to-previous":
                return engine("bounded-mean", updates, base=previous, **clipped)
            case "clip-to-median":
                centre = engine("median", updates, bits=COARSE_BITS)
                return engine("bounded-mean", updates, base=centre, **clipped)
            case _:
                return engine(self.name, updates, **options)


def trimmed_mean(updates: list[Floats], trim: int) -> Floats:
    """Each coordinate's mean without its `trim` lowest and highest values. No protocol computes it."""
    parties, result = len(updates), np.empty_like(updates[0])
    weights = np.full(parties - 2 * trim, 1 / (parties - 2 * trim), np.float32)
    # Sorting is fastest along the last axis of a block that fits the cache.
    block = 1000
    for start in range(0, len(result), block):
        columns = np.array([update[start : start + block] for update in updates]).T.copy()
        columns.sort()
        result[start : start + block] = columns[:, trim : parties - trim] @ weights
    return result
