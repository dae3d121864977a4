"""Finds out whether a custom strategy needs each update, by running it in the `sandbox` on made-up replies.

One copy of it gets the replies, and another gets only their weighted mean, as it would from hushsum. If the
models that they return differ, the strategy needs more than hushsum can give it.
"""

import itertools
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NamedTuple

import numpy as np
from flwr.app import ArrayRecord
from flwr.common import Parameters, parameters_to_ndarrays

from ...._errors import InputError
from ..._common import log
from ..._common.model import Model, Tensor, to_array_record
from . import checks, sandbox
from .adapter import AGGREGATE_METHODS, Adapter, TrainResult
from .dtypes import widened

Given = Literal["each", "mean", "first"]
"""What a copy of the strategy gets: each reply, only their mean, or only the first of them."""
Sample = list[Tensor]
"""Up to `SAMPLE_VALUES` values from each tensor of a model."""

SAMPLE_VALUES = 1000
MAX_SKIPPED_CALLS = 16
OPT_OUT = "If it does work from the aggregate alone, give it the attribute needs_each_update = False"


class Scenario(NamedTuple):
    """A made-up round. One node moves the model up by `outlier`, and the others down by about `spread`."""

    number: int
    nodes: list[int]
    spread: float
    outlier: float
    outlier_at: int


@dataclass
class Outcome:
    """What one copy of the strategy did in the scenarios."""

    models: list[Sample] = field(default_factory=list)
    """What it returned in each scenario that it finished."""
    inner_models: list[list[Sample]] = field(default_factory=list)
    """For each that it began, what its parent classes and inner strategies returned to it."""
    called_unsupported: bool = False
    error: str = ""
    missing_key: str = ""
    failed_call: sandbox.Call | None = None


class DryRun:
    """Checks the strategy before every round, since what it does may depend on its state and on the round."""

    def __init__(self, is_weighted: bool) -> None:
        self._is_weighted, self._is_first = is_weighted, True
        self._skipped: set[sandbox.Call] = set()

    def check(self, adapter: Adapter, number: int, base: Model, nodes: list[int]) -> None:
        if not checks.needs_dry_run(adapter.strategy):
            return
        scenarios = [Scenario(number, nodes, 1, 1e6, len(nodes) - 1)]
        if self._is_first:
            # A refusal is better now than in mid-run, so it also tries later rounds, with about twelve nodes.
            more = nodes + [node for node in range(2, 14) if node not in nodes][len(nodes) :]
            scenarios += [Scenario(number + 1, more, 0.01, 100, 0), Scenario(number + 1000, more, 1, 1e6, 2)]

        def run(given: Given) -> Outcome:
            rounds = ((each.number, _results(each, base, self._is_weighted, given)) for each in scenarios)
            return sandbox.run(lambda: _observe(adapter, rounds), self._skipped)

        try:
            self._judge(adapter.strategy, run)
        except OSError as error:
            name = type(adapter.strategy).__name__
            if self._is_first:
                raise InputError(
                    f"hushsum cannot tell whether {name} needs each client's update, since a dry run on "
                    f"made-up replies failed: {error}. {OPT_OUT}"
                ) from None
            log.warning("hushsum: %s has passed a dry run, but could not be tried again: %s", name, error)
        self._is_first = False

    def _judge(self, strategy: object, run: Callable[[Given], Outcome]) -> None:
        """Raises an `InputError` if the strategy needs each update, and an `OSError` if it cannot tell."""
        while True:
            each, mean = run("each"), run("mean")
            # A call such as `torch.save` fails in the sandbox, so the next attempt skips it.
            failed = {copy.failed_call for copy in (each, mean) if copy.failed_call and not copy.models}
            if each.models or failed <= self._skipped or len(self._skipped) > MAX_SKIPPED_CALLS:
                break
            self._skipped |= failed

        if each.called_unsupported:
            raise checks.needs_each_update(strategy)
        if len(mean.models) < len(each.models):
            if mean.missing_key:
                raise checks.needs_metric(strategy, mean.missing_key)
            raise checks.needs_each_update(strategy, f"Given one reply, it raised {mean.error}")
        if not _pairs(each, mean):
            raise OSError(each.error or mean.error)
        if (distance := _distance(each, mean)) == 0:
            return
        # Two causes are harmless: it adds fresh noise, or it is written for hushsum and reads only one reply.
        noise = max(_distance(mean, run("mean")) for _ in range(2))
        if distance > 100 * noise and not _are_equal(each, run("first")):
            why = "In a dry run on made-up replies, its result depended on more than their weighted mean"
            raise checks.needs_each_update(strategy, f"{why}. {OPT_OUT}")


class _AnyMetrics(dict[str, Any]):
    """Has a value for every key, which exposes a strategy that weights the nodes by a metric such as loss."""

    def __init__(self, value: float) -> None:
        self._value = value

    def __missing__(self, key: str) -> float:
        return self._value

    def __contains__(self, key: object) -> bool:
        return True

    def get(self, key: str, default: Any = None) -> Any:
        return self[key]


def _results(scenario: Scenario, base: Model, is_weighted: bool, given: Given) -> list[TrainResult]:
    """The made-up replies. The nodes share five models, so that many take no more memory than a few."""
    nodes, random = scenario.nodes, np.random.default_rng(scenario.number)
    moves = [*(-times * scenario.spread for times in (2, 1, 7, 4)), scenario.outlier]
    choices = [4 if at == scenario.outlier_at else at % 4 for at in range(len(nodes))]
    weights = random.permutation(len(nodes)) * 7 + 10 if is_weighted else np.ones(len(nodes), int)
    shares = np.bincount(choices, weights, len(moves)) / weights.sum()

    records, mean = [ArrayRecord() for _ in moves], ArrayRecord()
    for name, array in widened(base).items():
        total = np.zeros(array.shape)
        for record, move, share in zip(records, moves, shares, strict=True):
            moved = (array + move * random.uniform(0.5, 1.5, array.shape)).astype(array.dtype)
            record.update(to_array_record({name: moved}) if given != "mean" else {})
            total += share * moved if share else 0
        mean.update(to_array_record({name: total.astype(array.dtype)}))
    if given == "mean":
        return [TrainResult(nodes[0], mean, int(weights.sum()), {})]
    results = [
        TrainResult(node, ArrayRecord(dict(records[at])), int(weight), _AnyMetrics(random.uniform(0.1, 1)))
        for node, at, weight in zip(nodes, choices, weights, strict=True)
    ]
    return results if given == "each" else results[:1]


def _observe(adapter: Adapter, rounds: Iterable[tuple[int, list[TrainResult]]]) -> Outcome:
    """Runs in the sandbox, and watches every call of an aggregating method through Python's profiler hook."""
    outcome = Outcome()

    def watch(frame: FrameType, event: str, returned: Any) -> None:
        if frame.f_code.co_name in AGGREGATE_METHODS:
            outcome.called_unsupported |= frame.f_code in checks.UNSUPPORTED_CODE
            if event == "return" and isinstance(returned, tuple):
                outcome.inner_models[-1].append(_sample(returned[0]))

    try:
        for number, results in rounds:
            outcome.inner_models.append([])
            sys.setprofile(watch)
            arrays, _ = adapter.aggregate(number, results)
            sys.setprofile(None)
            outcome.models.append(_sample(arrays))
    except BaseException as error:  # noqa: BLE001
        outcome.error, outcome.failed_call = repr(error), _failed_call(error)
        outcome.missing_key = str(error) if isinstance(error, KeyError) else ""
    return outcome


def _failed_call(error: BaseException) -> sandbox.Call | None:
    """The last call in the traceback that goes from the user's package into a library, if there is one."""
    frames = list(traceback.walk_tb(error.__traceback__))
    modules = {frame: frame.f_globals.get("__name__", "") for frame, _ in frames}
    package = {frame: module.partition(".")[0] for frame, module in modules.items()}
    own = {package[frame] for frame, _ in frames if frame.f_code.co_name in AGGREGATE_METHODS} - {"flwr"}
    for (callee, _), (caller, line) in itertools.pairwise(reversed(frames)):
        if package[caller] in own and package[callee] not in {*own, "flwr", "hushsum"}:
            function = callee.f_code.co_filename, callee.f_code.co_firstlineno
            return sandbox.Call(modules[callee], function, (caller.f_code.co_filename, line))
    return None


def _sample(model: ArrayRecord | Parameters | None) -> Sample:
    if not model:
        return []
    arrays = parameters_to_ndarrays(model) if isinstance(model, Parameters) else model.to_numpy_ndarrays()
    return [array.ravel()[:: array.size // SAMPLE_VALUES + 1].astype(np.float64) for array in arrays]


def _pairs(first: Outcome, second: Outcome) -> list[tuple[Sample, Sample]]:
    """The models to compare. In a scenario that an error cut short, they are the inner ones."""
    pairs = list(zip(first.models, second.models, strict=False))
    for ours, theirs in list(zip(first.inner_models, second.inner_models, strict=False))[len(pairs) :]:
        pairs += zip(ours, theirs, strict=False)
    return pairs


def _distance(first: Outcome, second: Outcome) -> float:
    """The largest mean difference in any tensor, beyond what rounding explains."""
    largest = 0.0
    for ours, theirs in _pairs(first, second):
        if [len(values) for values in ours] != [len(values) for values in theirs]:
            return np.inf
        for one, other in zip(ours, theirs, strict=True):
            # Huge values are ignored: an attention mask can overflow in one order of adding and not another.
            if (usable := (np.abs(one) < 1e30) & (np.abs(other) < 1e30)).any():
                gap, size = np.abs(one[usable] - other[usable]).mean(), np.abs(other[usable]).mean()
                largest = max(largest, gap - 1e-4 * size - 1e-6)
    return largest


def _are_equal(first: Outcome, second: Outcome) -> bool:
    pairs = [[[values.tobytes() for values in model] for model in pair] for pair in _pairs(first, second)]
    return bool(pairs) and all(ours == theirs for ours, theirs in pairs)
