"""The server's side, for the Message API."""

import inspect
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result
from flwr.serverapp.strategy import Strategy as FlowerStrategy

from ..._errors import AggregationError, InputError
from ..._options import Path, Settings
from .rounds import Coordinator, Round
from .wrapped import introspection as _wrapped
from .wrapped.introspection import Reply

log = logging.getLogger("flwr")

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
        self._coordinator = Coordinator(federation, rule, timeout, settings)
        _wrapped.check(strategy, self._coordinator.rule)
        if not isinstance(strategy, FlowerStrategy):
            raise InputError(
                "wrap a strategy of flwr.serverapp.strategy; a legacy one needs hushsum.flower.Workflow"
            )
        self.strategy = strategy
        self._round: Round | None = None
        self._training_timeout = TRAINING_SECONDS
        self._arrays: ArrayRecord | None = None
        self._is_started = False

    @property
    def reports(self) -> list[dict[str, Any]]:
        """For each round, the nodes that it included, or why it failed or was skipped."""
        return self._coordinator.reports

    def start(self, *args: Any, **kwargs: Any) -> Result:
        """Runs the wrapped strategy's `start`, with the same arguments, and each round through hushsum.

        It raises an `AggregationError` if every round fails, since it then has no trained model to return.
        """
        start = super().start if type(self.strategy).start is FlowerStrategy.start else self._stand_in().start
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
        log.info(
            "\t├──> hushsum: %s behind the rule %s", type(self.strategy).__name__, self._coordinator.rule
        )
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        wrapped, self._round = _Wrapped(self.strategy, server_round, arrays, config, grid), None
        self._arrays = arrays
        self._round = self._coordinator.begin(server_round, grid, wrapped, arrays, self._training_timeout)
        return self._round.messages if self._round else []

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        started, self._round = self._round, None
        arrays, metrics = self._coordinator.finish(started, replies) if started else (None, None)
        # Until it has been given a model, Flower's `start` has an empty one for its result.
        return self._arrays if arrays is None and self._is_started else arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, replies)

    def _stand_in(self) -> FlowerStrategy:
        """The wrapped strategy, down to its attributes, but with this one's hooks for its loop to call."""
        kind = type(self.strategy)
        hooks = {name: staticmethod(getattr(self, name)) for name in HOOKS}
        stand_in: FlowerStrategy = object.__new__(type(kind.__name__, (kind,), hooks))
        stand_in.__dict__ = self.strategy.__dict__
        return stand_in


@dataclass
class _Wrapped:
    strategy: FlowerStrategy
    number: int
    arrays: ArrayRecord
    config: ConfigRecord
    grid: Grid

    def configure(self) -> list[Message]:
        return list(self.strategy.configure_train(self.number, self.arrays, self.config, self.grid))

    def records(self, training: Message) -> tuple[str, str]:
        records = training.content.array_records
        names = [name for name, record in records.items() if record is self.arrays or len(records) == 1]
        if not names:
            raise InputError(
                "hushsum aggregates differences from the global model, so training messages must hold it"
            )
        *_, weight_key = ["num-examples", *_wrapped.settings(self.strategy, "weighted_by_key")]
        self._records, self._like = (names[0], str(weight_key)), training.metadata
        return self._records

    def aggregate(self, number: int, replies: list[Reply]) -> tuple[ArrayRecord | None, MetricRecord | None]:
        return self.strategy.aggregate_train(number, [self._message(reply) for reply in replies])

    def _message(self, reply: Reply) -> Message:
        (model, weight_key), metrics = self._records, MetricRecord()
        # A record would copy only the metrics that can be listed, and a trial's cannot be.
        vars(metrics)["_data"] = reply.metrics
        metrics[weight_key] = reply.weight
        training = Message(RecordDict(), reply.node, self._like.message_type, group_id=self._like.group_id)
        return Message(RecordDict({model: reply.arrays, "metrics": metrics}), reply_to=training)
