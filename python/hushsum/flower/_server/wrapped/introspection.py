"""The strategy that hushsum wraps: what it asks for, and whether it can work from the aggregate alone."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from flwr.app import ArrayRecord, Message
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as current

from ...._errors import InputError

log = logging.getLogger("flwr")

AGGREGATE = ("aggregate_train", "aggregate_fit")
"""The method that turns replies into a model, under each of Flower's interfaces."""
LEAST_SAMPLED = ("min_train_nodes", "min_fit_clients")
LEAST_CONNECTED = ("min_available_nodes", "min_available_clients")

CENTRAL_NOISE = (
    current.DifferentialPrivacyClientSideFixedClipping,
    legacy.DifferentialPrivacyClientSideFixedClipping,
)
NEED_ONLY_THE_MEAN = {
    *(current.FedAvg, current.FedAvgM, current.FedProx, current.FedAdam, current.FedYogi, current.FedAdagrad),
    *(legacy.FedAvg, legacy.FedAvgM, legacy.FedProx, legacy.FedAdam, legacy.FedYogi, legacy.FedAdagrad),
    *(legacy.FedOpt, legacy.FaultTolerantFedAvg, *CENTRAL_NOISE),
}
NEED_EACH_UPDATE = {
    method.__code__
    for kind in [*vars(current).values(), *vars(legacy).values()]
    if isinstance(kind, type) and kind not in {*NEED_ONLY_THE_MEAN, current.Strategy, legacy.Strategy}
    for name, method in vars(kind).items()
    if name in AGGREGATE
}
"""The code with which Flower's other strategies aggregate."""


class Reply(NamedTuple):
    node: int
    arrays: ArrayRecord
    weight: int
    metrics: dict[str, Any]


class Wrapped(Protocol):
    """A strategy in one round, under either of Flower's interfaces."""

    @property
    def strategy(self) -> object: ...

    def configure(self) -> list[Message]:
        """The training messages."""

    def records(self, training: Message) -> tuple[str, str]:
        """The names of the model's record and of the weight."""

    def aggregate(self, number: int, replies: list[Reply]) -> tuple[ArrayRecord | None, Any]:
        """The next model, and the strategy's metrics."""


def layers(strategy: object) -> list[object]:
    """The strategy, and then those that it wraps."""
    found = [strategy]
    for layer in found:
        for name, inner in getattr(layer, "__dict__", {}).items():
            is_strategy = isinstance(inner, current.Strategy | legacy.Strategy) or name == "strategy"
            if is_strategy and not any(inner is known for known in found):
                found.append(inner)
    return found


def settings(strategy: object, *names: str) -> list[Any]:
    """The values that its layers have under these names."""
    return [getattr(layer, name) for layer in layers(strategy) for name in names if hasattr(layer, name)]


def check(strategy: object, rule: str) -> None:
    """Refuses what is known not to work. The rest of what `needs_a_trial` gets one in each round."""
    for layer in layers(strategy):
        if any(
            getattr(getattr(layer, name, None), "__code__", None) in NEED_EACH_UPDATE for name in AGGREGATE
        ):
            raise needs_each_update(layer)
        name = type(layer).__name__
        if isinstance(layer, CENTRAL_NOISE) and rule != "mean":
            raise InputError(f'{name} sizes its noise for a mean, so it needs the rule "mean"')
        if getattr(layer, "accountant", None) is not None:
            raise InputError(f"{name}'s accountant needs each client's weight, and hushsum hides them")


def needs_a_trial(strategy: object) -> bool:
    for layer in layers(strategy):
        if not _is_flowers(layer):
            return getattr(layer, "needs_each_update", None) is not False
    return False


def is_deterministic(strategy: object) -> bool:
    """Whether it is known to add no noise, and to leave alone what no node changes."""
    return all(map(_is_flowers, layers(strategy))) and not adds_noise(strategy)


def adds_noise(strategy: object) -> bool:
    return any(settings(strategy, "noise_multiplier"))


def _is_flowers(layer: object) -> bool:
    """Whether it is one of Flower's strategies that need only the mean, with no method replaced."""
    kind = type(layer)
    return kind in NEED_ONLY_THE_MEAN and not any(hasattr(kind, name) for name in vars(layer))


def needs_each_update(strategy: object, evidence: str = "") -> InputError:
    return InputError(
        f"{type(strategy).__name__} needs each client's update, and behind hushsum it would see only their "
        'aggregate. To withstand poison, wrap FedAvg and use the rule "median", which keeps updates private'
        + (evidence and f". {evidence}")
    )


def needs_metric(strategy: object, key: str) -> InputError:
    return InputError(
        f"{type(strategy).__name__} did not find {key}. If that is a training metric, do without it: "
        "behind hushsum a strategy gets only the aggregate and its weight, and no training metrics"
    )


@contextmanager
def one_reply(strategy: object, nodes: int) -> Iterator[None]:
    """Surrounds the call in which a strategy gets one reply that stands for so many `nodes`."""

    def is_true(record: logging.LogRecord) -> bool:
        # Central noise compares the number of replies with that of the nodes that it is sized for.
        return "clients returning parameters" not in str(record.msg) or record.args != (1, nodes)

    log.addFilter(is_true)
    try:
        yield
    except KeyError as error:
        raise needs_metric(strategy, str(error)) from error
    finally:
        log.removeFilter(is_true)


@contextmanager
def sampling_at_least(strategy: object, nodes: int) -> Iterator[None]:
    """Raises the fewest nodes that the strategy samples, if it has such a setting."""
    owners = [vars(layer) for layer in layers(strategy) if hasattr(layer, "__dict__")]
    raised = [
        (own, name, own[name]) for own in owners for name in LEAST_SAMPLED if own.get(name, nodes) < nodes
    ]
    for own, name, _ in raised:
        own[name] = nodes
    try:
        yield
    finally:
        for own, name, before in raised:
            own[name] = before


def least_share(strategy: object) -> float:
    """The share of the sampled nodes that it wants in a round. It cannot count them in its one reply."""
    # Central noise is sized for the whole sample.
    if settings(strategy, "noise_multiplier") or not all(settings(strategy, "accept_failures")):
        return 1.0
    return float(max(settings(strategy, "completion_rate_fit"), default=0.0))
