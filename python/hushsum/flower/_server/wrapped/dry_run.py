"""Finds out whether a strategy needs each update, by trying it on made-up replies.

One copy of it gets the replies, and another gets only their weighted mean, as it would from hushsum. If the
models that they return differ, it needs more than hushsum can give it.
"""

import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, Literal

import numpy as np
from flwr.app import ArrayRecord
from flwr.common import Parameters, parameters_to_ndarrays
from numpy.typing import NDArray

from ...._errors import InputError
from ..._common.model import Model, store
from . import introspection as _wrapped
from . import sandbox as _sandbox
from .dtypes import widened
from .introspection import Reply, Wrapped

log = logging.getLogger("flwr")

Given = Literal["each", "mean", "first"]
Sample = list[NDArray[np.float64]]
"""Some values of each tensor of a model."""

MOST_SKIPPED = 16
SAMPLE_VALUES = 1000
OVERRULE = "If it does work from the aggregate alone, give it the attribute needs_each_update = False"


@dataclass
class Scenario:
    """A made-up round. One node moves the model up by `outlier`, and the others down by about `spread`."""

    number: int
    nodes: list[int]
    spread: float
    outlier: float
    outlier_at: int


@dataclass
class Outcome:
    models: list[list[Sample]] = field(default_factory=list)
    """For each round, what the strategy's parents or inner strategies returned, and last what it did."""
    finished: int = 0
    error: str = ""
    missing_key: str = ""
    failed_call: _sandbox.Call | None = None
    calls_one_that_needs_each: bool = False


class Trials:
    """Tries a strategy before every round, since what it does may depend on its state and on the round."""

    def __init__(self, is_weighted: bool) -> None:
        self._is_weighted, self._is_first = is_weighted, True
        self._skipped: set[_sandbox.Call] = set()

    def check(self, wrapped: Wrapped, number: int, base: Model, nodes: list[int]) -> None:
        strategy = wrapped.strategy
        if not _wrapped.needs_a_trial(strategy):
            return
        scenarios = [Scenario(number, nodes, 1, 1e6, len(nodes) - 1)]
        if self._is_first:
            # Refusing now is better than in mid-run, so it also meets more nodes and later rounds.
            more = nodes + [node for node in range(2, 14) if node not in nodes][len(nodes) :]
            scenarios += [Scenario(number + 1, more, 0.01, 100, 0), Scenario(number + 1000, more, 1, 1e6, 2)]

        def play(given: Given) -> Outcome:
            def rounds() -> Iterator[tuple[int, list[Reply]]]:
                return ((each.number, _replies(each, base, self._is_weighted, given)) for each in scenarios)

            return _sandbox.run(lambda: _play(wrapped, rounds()), self._skipped)

        try:
            self._judge(strategy, play)
        except OSError as error:
            name = type(strategy).__name__
            if self._is_first:
                raise InputError(
                    f"hushsum cannot tell whether {name} needs each client's update, since a trial of it on "
                    f"made-up replies failed: {error}. {OVERRULE}"
                ) from None
            log.warning("hushsum: %s has passed a trial, but could not be tried again: %s", name, error)
        self._is_first = False

    def _judge(self, strategy: object, play: Callable[[Given], Outcome]) -> None:
        while True:
            each, mean = play("each"), play("mean")
            # A call such as `torch.save` fails in the sandbox, so the next attempt goes without it.
            failed = {run.failed_call for run in (each, mean) if run.failed_call and not run.finished}
            if each.finished or failed <= self._skipped or len(self._skipped) > MOST_SKIPPED:
                break
            self._skipped |= failed

        if each.calls_one_that_needs_each:
            raise _wrapped.needs_each_update(strategy)
        if mean.finished < each.finished:
            if mean.missing_key:
                raise _wrapped.needs_metric(strategy, mean.missing_key)
            raise _wrapped.needs_each_update(strategy, f"Given one reply, it raised {mean.error}")
        if not list(_pairs(each, mean)):
            raise ChildProcessError(each.error or mean.error)
        if _distance(each, mean) == 0:
            return
        # It may add fresh noise, or have been written for hushsum's one reply and ignore any others.
        noise = max(_distance(mean, play("mean")) for _ in range(2))
        if _distance(each, mean) > 100 * noise and not _are_equal(each, play("first")):
            why = "In a trial on made-up replies, its result depended on more than their weighted mean"
            raise _wrapped.needs_each_update(strategy, f"{why}. {OVERRULE}")


class _AnyMetrics(dict[str, Any]):
    """Has whatever metric a strategy asks for, so that one which weights nodes by their loss shows it."""

    def __init__(self, value: float) -> None:
        self._value = value

    def __missing__(self, key: str) -> float:
        return self._value

    def __contains__(self, key: object) -> bool:
        return True

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


def _replies(scenario: Scenario, base: Model, is_weighted: bool, given: Given) -> list[Reply]:
    """The nodes share five models among them, so that many nodes take no more memory than a few."""
    nodes, random = scenario.nodes, np.random.default_rng(scenario.number)
    moves = [
        -2 * scenario.spread,
        -scenario.spread,
        -7 * scenario.spread,
        -4 * scenario.spread,
        scenario.outlier,
    ]
    choices = np.where(np.arange(len(nodes)) == scenario.outlier_at, 4, np.arange(len(nodes)) % 4)
    weights = random.permutation(len(nodes)) * 7 + 10 if is_weighted else np.ones(len(nodes), int)
    shares = np.bincount(choices, weights, len(moves)) / weights.sum()

    records, mean = [ArrayRecord() for _ in moves], ArrayRecord()
    for name, array in widened(base).items():
        total = np.zeros(array.shape)
        for record, move, share in zip(records, moves, shares, strict=True):
            moved = (array + move * random.uniform(0.5, 1.5, array.shape)).astype(array.dtype)
            record.update(store({name: moved}) if given != "mean" else {})
            total += share * moved if share else 0
        mean.update(store({name: total.astype(array.dtype)}))
    if given == "mean":
        return [Reply(nodes[0], mean, int(weights.sum()), {})]
    replies = [
        Reply(node, ArrayRecord(dict(records[choice])), int(weight), _AnyMetrics(random.uniform(0.1, 1)))
        for node, choice, weight in zip(nodes, choices, weights, strict=True)
    ]
    return replies if given == "each" else replies[:1]


def _play(wrapped: Wrapped, rounds: Iterator[tuple[int, list[Reply]]]) -> Outcome:
    """Runs in the sandbox."""
    outcome = Outcome()

    def watch(frame: FrameType, event: str, returned: Any) -> None:
        if frame.f_code.co_name in _wrapped.AGGREGATE:
            outcome.calls_one_that_needs_each |= frame.f_code in _wrapped.NEED_EACH_UPDATE
            if event == "return" and isinstance(returned, tuple):
                outcome.models[-1].append(_sample(returned[0]))

    try:
        for number, replies in rounds:
            outcome.models.append([])
            sys.setprofile(watch)
            arrays, _ = wrapped.aggregate(number, replies)
            sys.setprofile(None)
            outcome.models[-1].append(_sample(arrays))
            outcome.finished += 1
    except BaseException as error:  # noqa: BLE001
        outcome.error, outcome.failed_call = repr(error), _failed_call(error)
        outcome.missing_key = str(error) if isinstance(error, KeyError) else ""
    return outcome


def _failed_call(error: BaseException) -> _sandbox.Call | None:
    """The call of another package's function, if any, in which the strategy's own code failed."""
    frames = list(traceback.walk_tb(error.__traceback__))
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    own = {packages[at] for at, (frame, _) in enumerate(frames) if frame.f_code.co_name in _wrapped.AGGREGATE}
    for at in reversed(range(len(frames) - 1)):
        if packages[at] in own - {"flwr"} and packages[at + 1] not in {*own, "flwr", "hushsum"}:
            return _sandbox.Call.of(frames[at + 1][0], *frames[at])
    return None


def _sample(model: ArrayRecord | Parameters | None) -> Sample:
    if not model:
        return []
    arrays = parameters_to_ndarrays(model) if isinstance(model, Parameters) else model.to_numpy_ndarrays()
    return [array.ravel()[:: array.size // SAMPLE_VALUES + 1].astype(np.float64) for array in arrays]


def _pairs(first: Outcome, second: Outcome) -> Iterator[tuple[Sample, Sample]]:
    """The models to compare. Of a round that an error cut short, they are those returned until then."""
    for at, (ours, theirs) in enumerate(zip(first.models, second.models, strict=False)):
        is_whole = at < min(first.finished, second.finished)
        yield from [(ours[-1], theirs[-1])] if is_whole else zip(ours, theirs, strict=False)


def _distance(first: Outcome, second: Outcome) -> float:
    """The largest mean difference in any tensor, beyond what rounding explains."""
    largest = 0.0
    for ours, theirs in _pairs(first, second):
        if [len(values) for values in ours] != [len(values) for values in theirs]:
            return np.inf
        for one, other in zip(ours, theirs, strict=True):
            # A mask of the most negative float can overflow in one order of adding and not in another.
            if (usable := (np.abs(one) < 1e30) & (np.abs(other) < 1e30)).any():
                gap, size = np.abs(one[usable] - other[usable]).mean(), np.abs(other[usable]).mean()
                largest = max(largest, gap - 1e-4 * size - 1e-6)
    return largest


def _are_equal(first: Outcome, second: Outcome) -> bool:
    pairs = list(_pairs(first, second))
    return bool(pairs) and all(
        len(ours) == len(theirs) and all(map(partial(np.array_equal, equal_nan=True), ours, theirs))
        for ours, theirs in pairs
    )
