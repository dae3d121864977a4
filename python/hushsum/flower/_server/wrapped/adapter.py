"""One way to call a strategy, and to read its settings, under both of Flower's APIs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from flwr.app import ArrayRecord, Message
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp.strategy import Strategy

# Each pair has a name under the Message API, and the same under the legacy API.
AGGREGATE_METHODS = ("aggregate_train", "aggregate_fit")
MIN_SAMPLED = ("min_train_nodes", "min_fit_clients")
MIN_CONNECTED = ("min_available_nodes", "min_available_clients")


class TrainResult(NamedTuple):
    node: int
    arrays: ArrayRecord
    weight: int
    metrics: dict[str, Any]


class Adapter(Protocol):
    """A strategy in one round. `strategy.py` and `workflow.py` each implement it."""

    @property
    def strategy(self) -> object: ...

    def configure(self) -> list[Message]:
        """Has the strategy sample nodes, and returns its training messages."""

    def record_names(self, training: Message) -> tuple[str, str]:
        """The name of the model's record in a training message, and the key of the weight in a reply."""

    def aggregate(self, number: int, results: list[TrainResult]) -> tuple[ArrayRecord | None, Any]:
        """The strategy's next model, and its metrics."""


def layers(strategy: object) -> list[object]:
    """The strategy, and then those that it wraps, as Flower's differential privacy does."""
    found = [strategy]
    for layer in found:
        for name, inner in getattr(layer, "__dict__", {}).items():
            is_strategy = isinstance(inner, Strategy | LegacyStrategy) or name == "strategy"
            if is_strategy and not any(inner is known for known in found):
                found.append(inner)
    return found


def attributes(strategy: object, *names: str) -> list[Any]:
    """The values that any of its layers have under these names."""
    return [getattr(layer, name) for layer in layers(strategy) for name in names if hasattr(layer, name)]


def required_share(strategy: object) -> float:
    """The share of the sampled nodes that must be in a result. With one reply it cannot count them."""
    # Central noise is sized for the whole sample.
    if attributes(strategy, "noise_multiplier") or not all(attributes(strategy, "accept_failures")):
        return 1.0
    return float(max(attributes(strategy, "completion_rate_fit"), default=0.0))


@contextmanager
def sampling_at_least(strategy: object, nodes: int) -> Iterator[None]:
    """Raises the strategy's `MIN_SAMPLED` setting for a while, if it has one."""
    owners = [vars(layer) for layer in layers(strategy) if hasattr(layer, "__dict__")]
    raised = [
        (own, name, own[name]) for own in owners for name in MIN_SAMPLED if own.get(name, nodes) < nodes
    ]
    for own, name, _ in raised:
        own[name] = nodes
    try:
        yield
    finally:
        for own, name, before in raised:
            own[name] = before
