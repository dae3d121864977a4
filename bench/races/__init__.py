"""The races, by name. Each runs both sides, checks their results, and returns what it measured."""

from collections.abc import Callable

from . import robust, sums
from .track import Result

RACES: dict[str, Callable[[], list[Result]]] = {
    "mean": sums.large_mean,
    "dropouts": sums.mean_with_dropouts,
    "floor": sums.against_the_floor,
    "mpyc": robust.against_mpyc,
    "numpy": robust.against_numpy,
    "bgw": robust.against_bgw,
    "prio": robust.against_prio,
    "cores": robust.two_cores,
}

__all__ = ["RACES", "Result"]
