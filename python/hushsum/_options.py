"""The keywords that set a rule's options. Rust checks their types and values."""

import os
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Literal, TypedDict

from ._errors import InputError
from ._leaves import is_labelled

Path = str | os.PathLike[str]


class Settings(TypedDict, total=False):
    """The public settings of a rule; docs/rules.md explains each. `None` leaves the default."""

    faulty: int | None
    dropouts: int | None
    threat: Literal["malicious", "honest-keys", "curious"] | None
    max_weight: int | None
    bits: int | None
    range: float | None
    clip: bool
    q: float | None
    seed: Literal["roster", "beacon"] | None
    on_exit: Literal["continue", "fail"] | None
    reveal: Literal["result", "counts"] | None
    committees: int | None
    fanout: int | None


class PlainOptions(Settings, total=False):
    weights: Iterable[int] | None
    id: str | None


class SimulateOptions(PlainOptions, total=False):
    parties: int | None
    dim: int | None
    drop: Iterable[int] | None
    cheat: str | None
    cheaters: Iterable[int] | None
    engine: Literal["batched", "bgw"] | None
    beacon: Path | None
    sampled: bool


class PlanOptions(Settings, total=False):
    dim: int | None
    engine: Literal["batched", "bgw"] | None
    bandwidth: float | str | None
    server_bandwidth: float | str | None
    latency: float | str | None


Keywords = dict[str, object]
"""A rule, under the key "rule", and its options, in Python's own types."""


def keywords(rule: str, options: Mapping[str, object], known: Iterable[str]) -> Keywords:
    """The rule and its options, which must be among the `known`."""
    if not isinstance(rule, str):
        raise InputError('the first argument is the name of a rule, such as "mean" or "median"')
    converted: Keywords = {"rule": rule}
    for name, value in options.items():
        if name not in known:
            raise InputError(f"there is no option {name!r} here; there are {', '.join(sorted(known))}")
        if name == "weights" and value is not None and not is_positional(value):
            raise InputError(
                f"weights are matched to updates by position, so give a list, not a {type(value).__name__}; "
                "reindex labelled weights to the order of the updates first"
            )
        value = _builtin(value)
        if isinstance(value, Iterable) and not isinstance(value, str):
            value = [_builtin(item) for item in value]
        converted[name] = value
    return converted


def is_positional(items: object) -> bool:
    """Whether it has items in an order, and no keys or labels that going through them would drop."""
    return isinstance(items, Iterable) and not (
        isinstance(items, Mapping | AbstractSet | bytes) or is_labelled(items)
    )


def whole_weight(weight: object) -> int | None:
    """One party's weight, as Rust takes it."""
    if is_labelled(weight):
        raise InputError(f"give one whole number as the weight, not a {type(weight).__name__}")
    weight = _builtin(weight)
    if weight is None:
        return None
    if isinstance(weight, int | float) and 0 <= weight < 2**64 and weight == int(weight):
        return int(weight)
    raise InputError(f"weight {weight!r} does not fit: give a whole number, such as a count of examples")


def _builtin(value: object) -> object:
    """NumPy's and PyTorch's numbers and arrays as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value
