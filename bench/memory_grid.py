"""A Flower grid in this process, which hands each message straight to a client app."""

import copy
import time
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
FIRST_NODE = 100


class MemoryGrid:
    """Nothing is serialised. A message to a client gets no reply if `is_lost` says so."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, app: ClientApp, clients: int, is_lost: Callable[[int, Message], bool]) -> None:
        self.app, self.is_lost = app, is_lost
        self.contexts = [
            Context(1, FIRST_NODE + client, {"partition-id": client}, RecordDict(), {})
            for client in range(clients)
        ]

    def get_node_ids(self) -> list[int]:
        return [context.node_id for context in self.contexts]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        replies = []
        for message in messages:
            client = message.metadata.dst_node_id - FIRST_NODE
            if not self.is_lost(client, message):
                replies.append(self.app(_own_copy(message), self.contexts[client]))
        return replies


def _own_copy(message: Message) -> Message:
    """Workflows share one record among their messages, and mods change what they are given."""
    content = RecordDict(dict(message.content))
    for name, record in message.content.config_records.items():
        content[name] = type(record)(dict(record))
    own = copy.copy(message)
    own.content = content
    return own


class Constant(NumPyClient):
    def __init__(self, update: NDArrays) -> None:
        self.update = update

    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        return self.update, 1, {}


class KeepFirst(FedAvg):
    """A secure workflow has already aggregated, so averaging copies of its result would only cost time."""

    result: NDArrays
    needs_each_update = False
    """hushsum then spares it a dry run, as it does Flower's own FedAvg."""

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> tuple[None, dict[str, Scalar]]:
        self.result = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}


def one_round(
    workflow: Callable[[Grid, Context], None],
    mod: Any,
    updates: list[NDArrays],
    model: NDArrays | None = None,
    is_lost: Callable[[int, Message], bool] = lambda client, message: False,
) -> tuple[NDArrays, float]:
    """The result of a round in which each client returns its update, and the CPU seconds of all of them."""

    def client(context: Context) -> Any:
        return Constant(updates[context.node_id - FIRST_NODE]).to_client()

    seconds = []

    def timed(grid: Grid, context: Context) -> None:
        started = time.process_time()
        workflow(grid, context)
        seconds.append(time.process_time() - started)

    strategy = KeepFirst(
        fraction_evaluate=0,
        min_fit_clients=len(updates),
        min_available_clients=len(updates),
        initial_parameters=ndarrays_to_parameters(model or [np.zeros(1)]),
    )
    grid = cast(Grid, MemoryGrid(ClientApp(client, mods=[mod]), len(updates), is_lost))
    DefaultWorkflow(timed)(
        grid, LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(1), strategy)
    )
    return strategy.result, seconds[0]
