"""Flower's real apps and strategies, over a grid in this process that can lose and alter messages."""

import copy
from types import SimpleNamespace

import hushsum.flower
import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import context_from_proto, context_to_proto, message_from_proto, message_to_proto
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
FIRST_NODE = 100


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
    strategy = hushsum.flower.Strategy(inner or FedAvg(fraction_evaluate=0), **keywords)
    model = model or {"w": np.full(3, 10, np.float32)}
    result = strategy.start(grid, ArrayRecord({name: Array(array) for name, array in model.items()}), rounds)
    return {name: array.numpy() for name, array in result.arrays.items()} or None, strategy.reports


def parties(nodes):
    return sorted(node - FIRST_NODE for node in nodes)
