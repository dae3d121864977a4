"""What is known of Flower's own strategies, and the errors for one that needs more than the aggregate.

A strategy of the user's own cannot be judged from its class, so `dry_run` tests it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.server import strategy as legacy
from flwr.serverapp import strategy as current

from ...._errors import InputError
from ..._common import log
from .adapter import AGGREGATE_METHODS, attributes, layers

CENTRAL_NOISE = (
    current.DifferentialPrivacyClientSideFixedClipping,
    legacy.DifferentialPrivacyClientSideFixedClipping,
)
SUPPORTED = {
    *(current.FedAvg, current.FedAvgM, current.FedProx, current.FedAdam, current.FedYogi, current.FedAdagrad),
    *(legacy.FedAvg, legacy.FedAvgM, legacy.FedProx, legacy.FedAdam, legacy.FedYogi, legacy.FedAdagrad),
    *(legacy.FedOpt, legacy.FaultTolerantFedAvg, *CENTRAL_NOISE),
}
"""Flower's strategies that use only the weighted mean of the updates."""
UNSUPPORTED_CODE = {
    method.__code__
    for kind in [*vars(current).values(), *vars(legacy).values()]
    if isinstance(kind, type) and kind not in {*SUPPORTED, current.Strategy, legacy.Strategy}
    for name, method in vars(kind).items()
    if name in AGGREGATE_METHODS
}
"""The methods with which all its other strategies aggregate. Code is recognised even under another name."""


def check(strategy: object, rule: str) -> None:
    """Refuses a strategy that is known not to work."""
    for layer in layers(strategy):
        methods = [getattr(layer, name, None) for name in AGGREGATE_METHODS]
        if any(getattr(method, "__code__", None) in UNSUPPORTED_CODE for method in methods):
            raise needs_each_update(layer)
        name = type(layer).__name__
        if isinstance(layer, CENTRAL_NOISE) and rule != "mean":
            raise InputError(f'{name} sizes its noise for a mean, so it needs the rule "mean"')
        if getattr(layer, "accountant", None) is not None:
            raise InputError(f"{name}'s accountant needs each client's weight, and hushsum hides them")


def needs_dry_run(strategy: object) -> bool:
    """Whether it has a layer of the user's own. The outermost such layer can vouch for all that it wraps."""
    custom = [layer for layer in layers(strategy) if not _is_supported(layer)]
    return bool(custom) and getattr(custom[0], "needs_each_update", None) is not False


def is_deterministic(strategy: object) -> bool:
    """Whether it is known to add no noise, and to leave alone what no node changes."""
    return all(map(_is_supported, layers(strategy))) and not adds_noise(strategy)


def adds_noise(strategy: object) -> bool:
    return any(attributes(strategy, "noise_multiplier"))


def _is_supported(layer: object) -> bool:
    """Whether it is exactly one of `SUPPORTED`, with no method replaced on the instance."""
    kind = type(layer)
    return kind in SUPPORTED and not any(hasattr(kind, name) for name in vars(layer))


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
    """Surrounds the call that gives a strategy one reply for so many `nodes`. It explains a missing metric,
    and drops Flower's warning that noise sized for that many nodes was added to a single reply."""

    def keep(record: logging.LogRecord) -> bool:
        return "clients returning parameters" not in str(record.msg) or record.args != (1, nodes)

    log.addFilter(keep)
    try:
        yield
    except KeyError as error:
        raise needs_metric(strategy, str(error)) from error
    finally:
        log.removeFilter(keep)
