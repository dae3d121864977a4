"""Flower's real apps and strategies, over a grid in this process that can lose and alter messages."""

import copy
from types import SimpleNamespace

import hushsum.flower
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.common.serde import context_from_proto, context_to_proto, message_from_proto, message_to_proto
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import strategy as current
from flwr.supercore.task_identity import TaskIdentity

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
FIRST_NODE = 100
SIMULATED = hushsum.flower.Mod(simulation=True)
REPEAT = {"hushsum-allow-repeat": True}
"""For a node that adds the same shift in several rounds."""


class Grid:
    """Node `FIRST_NODE + i` is party `i`. Messages and contexts are serialised, as on a SuperNode."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, app, parties, file=None, **config):
        self.app, self.contexts = app, {}
        for party in range(parties):
            pins = file and {
                "hushsum-federation": str(file),
                "hushsum-key": str(file.with_name(f"party-{party}.key")),
            }
            node_config = {"partition-id": party, **(pins or {}), **config}
            self.contexts[party] = Context(1, FIRST_NODE + party, node_config, RecordDict(), {})
        self.exchange, self.traffic = -1, []
        self.intercept = lambda party, message: self.call(party, message)

    def get_node_ids(self):
        return [context.node_id for context in self.contexts.values()]

    def call(self, party, message):
        context = context_from_proto(context_to_proto(self.contexts[party]))
        reply = self.app(message_from_proto(message_to_proto(message)), context)
        self.contexts[party] = context
        return message_from_proto(message_to_proto(reply))

    def send_and_receive(self, messages, *, timeout=None):
        """Exchange 0 has the first training messages, unless the server must ask for keys before them."""
        messages, replies = list(messages), []
        self.exchange += bool(messages)
        for message in messages:
            reply = self.intercept(message.metadata.dst_node_id - FIRST_NODE, message)
            self.traffic.append((copy.deepcopy(message), reply))
            replies += [reply] if reply else []
        return replies

    def lose(self, parties, exchanges):
        def intercept(party, message):
            return None if party in parties and self.exchange in exchanges else self.call(party, message)

        self.intercept = intercept


def shifting_app(shifts, weights=None, mod=hushsum.flower.mod, action="default"):
    """Party `i` adds `shifts[i]` to every value of the model."""
    app = ClientApp(mods=[mod])

    @app.train(action)
    def train(message, context):
        party = context.node_config["partition-id"]
        arrays = {name: array.numpy() for name, array in message.content["arrays"].items()}
        arrays = {
            name: Array(np.asarray(array + np.asarray(shifts[party]), array.dtype))
            for name, array in arrays.items()
        }
        metrics = MetricRecord({"num-examples": weights[party] if weights else 1, "loss": 0.123})
        metrics["rare-cases"] = int(party == 2)
        return Message(RecordDict({"arrays": ArrayRecord(arrays), "metrics": metrics}), reply_to=message)

    return app


def train(grid, inner=None, rounds=1, model=None, **keywords):
    """The model after some rounds, or None if all failed, and their reports."""
    try:
        return MESSAGES.run(grid, inner, rounds, model, **keywords), MESSAGES.reports
    except hushsum.AggregationError as error:
        assert "every round failed" in str(error)
        return None, MESSAGES.reports


class MessageApi:
    """With `LegacyApi`, lets one test run under both of Flower's interfaces."""

    strategies, fraction, least_connected = current, "fraction_train", "min_available_nodes"

    def app(self, change, weights=None, mod=SIMULATED):
        """Party `i` answers with `change(i, model)`."""
        app = ClientApp(mods=[mod])

        @app.train()
        def _(message, context):
            party = context.node_config["partition-id"]
            model = change(party, {name: array.numpy() for name, array in message.content["arrays"].items()})
            metrics = MetricRecord({"num-examples": weights[party] if weights else 1})
            return Message(RecordDict({"arrays": record(model), "metrics": metrics}), reply_to=message)

        return app

    def strategy(self, name="FedAvg", model=None, **keywords):
        kind = getattr(current, name) if isinstance(name, str) else name
        return kind(fraction_evaluate=0, **keywords)

    def run(self, grid, inner=None, rounds=1, model=None, timeout_of_run=None, **keywords):
        strategy = hushsum.flower.Strategy(inner or self.strategy(), **keywords)
        self.reports = strategy.reports
        result = strategy.start(
            grid, record(model or TENS), rounds, *([timeout_of_run] if timeout_of_run else [])
        )
        return {name: array.numpy() for name, array in result.arrays.items()}


class LegacyApi:
    strategies, fraction, least_connected = legacy, "fraction_fit", "min_available_clients"

    def app(self, change, weights=None, mod=SIMULATED):
        class Client(NumPyClient):
            def __init__(self, party):
                self.party = party

            def fit(self, parameters, config):
                model = change(self.party, dict(enumerate(parameters)))
                return [*map(np.asarray, model.values())], weights[self.party] if weights else 1, {}

        return ClientApp(lambda context: Client(context.node_config["partition-id"]).to_client(), [mod])

    def strategy(self, name="FedAvg", model=None, **keywords):
        kind = getattr(legacy, name) if isinstance(name, str) else name
        initial = ndarrays_to_parameters(list((model or TENS).values()))
        return kind(fraction_evaluate=0, initial_parameters=initial, **keywords)

    def run(self, grid, inner=None, rounds=1, model=None, timeout_of_run=None, **keywords):
        workflow, config = hushsum.flower.Workflow(**keywords), ServerConfig(rounds, timeout_of_run)
        self.reports = workflow.reports
        inner = inner or self.strategy(model=model)
        context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), config, inner)
        DefaultWorkflow(fit_workflow=workflow)(grid, context)
        return dict(zip(model or TENS, context.state["parameters"].to_numpy_ndarrays(), strict=True))


TENS = {"w": np.full(3, 10, np.float32)}
MESSAGES, LEGACY = MessageApi(), LegacyApi()
both_apis = pytest.mark.parametrize("api", [MESSAGES, LEGACY], ids=["messages", "legacy"])


def shifted(shifts):
    """The change in which party `i` adds `shifts[i]` to every value."""
    return lambda party, model: {
        name: (array + np.asarray(shifts[party])).astype(array.dtype) for name, array in model.items()
    }


def record(model):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in model.items()})


def parties(nodes):
    return sorted(node - FIRST_NODE for node in nodes)
