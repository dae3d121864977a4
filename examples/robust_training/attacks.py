"""What the attackers send. They see every honest update, know the rule, and all send the same vector."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from dataset import Floats, Indices

# Coordinates on which the attackers try out each strength.
SAMPLE = 1024
# The secure mean refuses values that are much larger, and attackers want theirs to count.
LARGEST = 1e6


@dataclass(frozen=True)
class Forgery:
    """A vector made from the honest updates, their mean and a strength."""

    # The point that the attackers start from and the direction that they move in.
    line: Callable[[Floats, Floats], tuple[Floats, Floats]]
    # The last one is so strong that the robust rules move no further.
    strengths: tuple[float, ...]


def _against_the_mean(honest: Floats, mean: Floats) -> tuple[Floats, Floats]:
    return np.zeros_like(mean), -mean


def _along_the_deviation(honest: Floats, mean: Floats) -> tuple[Floats, Floats]:
    variance = np.einsum("pc,pc->c", honest, honest) / len(honest) - mean**2
    return mean, np.sqrt(np.maximum(variance, 0))


FORGERIES = {
    "sign-flip": Forgery(_against_the_mean, (1,)),
    "ipm": Forgery(_against_the_mean, (1, 3, 10, 100, 10_000)),
    "alie": Forgery(_along_the_deviation, (0.5, 1.5, 4, 10, 100)),
}
# In the first two the attackers train, on true or on flipped labels.
NAMES = ["none", "label-flip", *FORGERIES]


def flip(labels: Indices, classes: int) -> Indices:
    return classes - 1 - labels


def forge(
    forgery: Forgery,
    honest: Floats,
    attackers: int,
    rehearse: Callable[[list[Floats], Indices], Floats],
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    """The vector that drives the aggregate furthest from the honest mean, and its strength.

    `rehearse(updates, coordinates)` applies the rule to some coordinates, each on its own.
    """
    mean = np.full(len(honest), 1 / len(honest), np.float32) @ honest
    start, direction = forgery.line(honest, mean)
    strengths = np.array(forgery.strengths, np.float32)
    best = 0
    if len(strengths) > 1:
        sample = np.sort(rng.choice(len(mean), min(SAMPLE, len(mean)), replace=False))
        # One call tries all strengths, side by side.
        forged = (start[sample] + strengths[:, None] * direction[sample]).ravel()
        updates = [*np.tile(honest.take(sample, axis=1), len(strengths)), *[forged] * attackers]
        results = rehearse(updates, np.tile(sample, len(strengths))).reshape(len(strengths), -1)
        best = int(np.linalg.norm(results - mean[sample], axis=1).argmax())
    return (start + strengths[best] * direction).clip(-LARGEST, LARGEST), forgery.strengths[best]
