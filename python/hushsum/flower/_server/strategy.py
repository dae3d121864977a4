"""The server's side under Flower's Message API: a strategy that wraps the user's."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result
from flwr.serverapp.strategy import Strategy as FlowerStrategy

from ..._errors import AggregationError, InputError
from ..._options import Path, Settings
from .._common import log
from .rounds import Round, RoundRunner
from .wrapped import checks
from .wrapped.adapter import TrainResult, attributes

HOOKS = ("summary", "configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate")
TRAINING_SECONDS = 3600.0
"""The default `timeout` of Flower's `start`."""


class Strategy(FlowerStrategy):
    """Wraps a strategy, which samples and configures as before, and gets the aggregate as its only reply.

    A deployment gives the `federation` file that its nodes pin. A simulation gives the `rule`, by default
    "mean", and its settings. `timeout` is how long an exchange of the protocol waits for the next reply.
    """

    def __init__(
        self,
        strategy: FlowerStrategy,
        *,
        federation: Path | None = None,
        rule: str | None = None,
        timeout: float | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._runner = RoundRunner(federation, rule, timeout, settings)
        checks.check(strategy, self._runner.rule)
        if not isinstance(strategy, FlowerStrategy):
            raise InputError(
                "wrap a strategy of flwr.serverapp.strategy; a legacy one needs hushsum.flower.Workflow"
            )
        self.strategy = strategy
        self.reports = self._runner.reports.entries
        """For each round, the nodes that it included, or why it failed or was skipped."""
        self._round: Round | None = None
        self._training_timeout = TRAINING_SECONDS
        self._arrays: ArrayRecord | None = None
        self._is_started = False

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """Runs the wrapped strategy's `start`, with the same arguments, and each round through hushsum.

        It raises an `AggregationError` if every round fails, since it then has no trained model to return.
        """
        start = super().start if type(self.strategy).start is FlowerStrategy.start else self._proxy().start
        given = inspect.signature(start).bind(*args, **kwargs)
        given.apply_defaults()
        self._training_timeout = (kwargs | given.arguments).get("timeout", TRAINING_SECONDS)
        self._is_started, before = True, len(self.reports)
        result = start(*args, **kwargs)
        reports = self.reports[before:]
        if reports and all("error" in report for report in reports):
            raise AggregationError(f"every round failed, the first because {reports[0]['error']}")
        return result

    def summary(self) -> None:
        log.info("\t├──> hushsum: %s behind the rule %s", type(self.strategy).__name__, self._runner.rule)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        adapter = _Adapter(self.strategy, server_round, arrays, config, grid)
        self._round, self._arrays = None, arrays
        self._round = self._runner.configure(server_round, grid, adapter, arrays, self._training_timeout)
        return self._round.messages if self._round else []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        started, self._round = self._round, None
        arrays, metrics = self._runner.aggregate(started, replies) if started else (None, None)
        # If no round returned a model, Flower's `start` would return an empty one.
        return self._arrays if arrays is None and self._is_started else arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, replies)

    def _proxy(self) -> FlowerStrategy:
        """Runs a strategy's own `start`: it shares that strategy's attributes, and calls this one's hooks."""
        kind = type(self.strategy)
        hooks = {name: staticmethod(getattr(self, name)) for name in HOOKS}
        proxy: FlowerStrategy = object.__new__(type(kind.__name__, (kind,), hooks))
        proxy.__dict__ = self.strategy.__dict__
        return proxy


@dataclass
class _Adapter:
    strategy: FlowerStrategy
    number: int
    arrays: ArrayRecord
    config: ConfigRecord
    grid: Grid

    def configure(self) -> list[Message]:
        return list(self.strategy.configure_train(self.number, self.arrays, self.config, self.grid))

    def record_names(self, training: Message) -> tuple[str, str]:
        records = training.content.array_records
        names = [name for name, record in records.items() if record is self.arrays or len(records) == 1]
        if not names:
            raise InputError(
                "hushsum aggregates differences from the global model, so training messages must hold it"
            )
        *_, weight_key = ["num-examples", *attributes(self.strategy, "weighted_by_key")]
        self._names, self._like = (names[0], str(weight_key)), training.metadata
        return self._names

    def aggregate(
        self, number: int, results: list[TrainResult]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self.strategy.aggregate_train(number, [self._reply(result) for result in results])

    def _reply(self, result: TrainResult) -> Message:
        (model, weight_key), metrics = self._names, MetricRecord()
        # A dry run's metrics answer to any key, which a copy of them would not.
        vars(metrics)["_data"] = result.metrics
        metrics[weight_key] = result.weight
        training = Message(RecordDict(), result.node, self._like.message_type, group_id=self._like.group_id)
        return Message(RecordDict({model: result.arrays, "metrics": metrics}), reply_to=training)
