"""The server's side under Flower's legacy API: a workflow that calls the user's strategy."""

import copy
from dataclasses import dataclass, field
from typing import Any, Unpack, cast

from flwr.app import ArrayRecord, Context, Message, MessageType
from flwr.common import Code, FitRes, Parameters, Status
from flwr.compat.common import recorddict_compat as compat
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.compat.legacy_context import LegacyContext
from flwr.server.strategy import Strategy
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.serverapp import Grid

from ..._errors import InputError
from ..._options import Path, Settings
from .exchange import send_and_receive
from .rounds import RoundRunner
from .wrapped import checks
from .wrapped.adapter import TrainResult


class Workflow:
    """The `fit_workflow` of a `DefaultWorkflow`, in place of `SecAggPlusWorkflow`.

    It takes the keywords of `hushsum.flower.Strategy`. The strategy gets the aggregate as its only result.
    """

    def __init__(
        self,
        *,
        federation: Path | None = None,
        rule: str | None = None,
        timeout: float | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        self._runner = RoundRunner(federation, rule, timeout, settings)
        self.reports = self._runner.reports.entries
        """For each round, the nodes that it included, or why it failed or was skipped."""

    def __call__(self, grid: Grid, context: Context) -> None:
        if not isinstance(context, LegacyContext):
            raise TypeError(f"expected a LegacyContext, not a {type(context).__name__}")
        strategy, timeout = context.strategy, context.config.round_timeout
        checks.check(strategy, self._runner.rule)
        number = cast(int, context.state.config_records[MAIN_CONFIGS_RECORD][Key.CURRENT_ROUND])
        model = context.state.array_records[MAIN_PARAMS_RECORD]
        parameters = compat.arrayrecord_to_parameters(model, True)
        if not parameters.tensors:
            raise InputError(
                "give the strategy its initial_parameters: behind hushsum, no client hands out its own"
            )

        adapter = _Adapter(strategy, number, parameters, context.client_manager)
        started = self._runner.configure(number, grid, adapter, model, timeout)
        if started is None:
            return
        arrays, metrics = self._runner.aggregate(started, send_and_receive(grid, started.messages, timeout))
        if arrays is not None:
            context.state.array_records[MAIN_PARAMS_RECORD] = arrays
            context.history.add_metrics_distributed_fit(server_round=number, metrics=metrics)


@dataclass
class _Adapter:
    strategy: Strategy
    number: int
    parameters: Parameters
    clients: ClientManager
    _proxies: dict[int, ClientProxy] = field(default_factory=dict)

    def configure(self) -> list[Message]:
        sampled = self.strategy.configure_fit(self.number, self.parameters, self.clients)
        self._proxies = {proxy.node_id: proxy for proxy, _ in sampled}
        group = str(self.number)
        return [
            Message(compat.fitins_to_recorddict(ins, True), proxy.node_id, MessageType.TRAIN, group_id=group)
            for proxy, ins in sampled
        ]

    def record_names(self, training: Message) -> tuple[str, str]:
        return "fitins.parameters", "num_examples"

    def aggregate(self, number: int, results: list[TrainResult]) -> tuple[ArrayRecord | None, Any]:
        parameters, metrics = self.strategy.aggregate_fit(number, [*map(self._fit_result, results)], [])
        return compat.parameters_to_arrayrecord(parameters, True) if parameters else None, metrics

    def _fit_result(self, result: TrainResult) -> tuple[ClientProxy, FitRes]:
        proxy = self._proxies.get(result.node)
        if proxy is None:
            # A dry run makes up nodes that have no proxy.
            proxy = copy.copy(next(iter(self._proxies.values())))
            proxy.node_id, proxy.cid = result.node, str(result.node)
        parameters = compat.arrayrecord_to_parameters(result.arrays, True)
        return proxy, FitRes(Status(Code.OK, "aggregated"), parameters, result.weight, result.metrics)
