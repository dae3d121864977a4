"""All parties in this process."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, Unpack

from . import _native
from ._errors import InputError
from ._options import PlainOptions, PlanOptions, SimulateOptions, words
from ._tensors import Form, Raw, flatten, flatten_base

Update = TypeVar("Update")


@dataclass(frozen=True)
class Result(Generic[Update]):
    """The result of an aggregation, in the form of its updates, and a report on how it came about."""

    value: Update
    report: dict[str, Any]


def simulate(
    rule: str,
    updates: Iterable[Update] | None = None,
    *,
    base: Update | None = None,
    **options: Unpack[SimulateOptions],
) -> Result[Update]:
    """Aggregates one update for each party through the real protocol.

    An update is a NumPy array or a PyTorch tensor, or a list or dict of them. With `base`, the rule applies
    to the differences from that model. The options and the report are those of `hushsum simulate`. Without
    updates, `parties` and `dim` generate some.
    """
    spelled = words(rule, options, SimulateOptions.__optional_keys__)
    sizes = [size for size in (options.get("parties"), options.get("dim")) if size is not None]
    if len(sizes) != (2 if updates is None else 0):
        raise InputError("give either the updates, or both parties and dim")
    if updates is None:
        import numpy as np

        values, report = _native.simulate(spelled, None, flatten_base(base))
        form = Form(np.frombuffer(values["arr_0"], np.float32))
    else:
        form, raw = _flatten_all(updates)
        values, report = _native.simulate(spelled, raw, flatten_base(base))
    return Result(form.fill(values), json.loads(report))


def plain(
    rule: str, updates: Iterable[Update], *, base: Update | None = None, **options: Unpack[PlainOptions]
) -> Update:
    """Bit for bit the value of `simulate` without faults, computed in the clear. It is for experiments."""
    spelled = words(rule, options, PlainOptions.__optional_keys__)
    form, raw = _flatten_all(updates)
    value: Update = form.fill(_native.plain(spelled, raw, flatten_base(base)))
    return value


def plan(rule: str, *, parties: int, like: object = None, **options: Unpack[PlanOptions]) -> dict[str, Any]:
    """The parameters, guarantees and predicted cost of a rule, as `hushsum plan --json` gives them.

    Give either `dim`, a number of float32 values, or `like`, an update whose shapes and dtypes to take.
    """
    if (like is None) == (options.get("dim") is None):
        raise InputError("give either dim or like")
    spelled = words(rule, {"parties": parties, **options}, PlanOptions.__optional_keys__ | {"parties"})
    report: dict[str, Any] = json.loads(_native.plan(spelled, None if like is None else Form(like).specs))
    return report


def _flatten_all(updates: Iterable[object]) -> tuple[Form, list[Raw]]:
    if isinstance(updates, Mapping | str) or not isinstance(updates, Iterable):
        raise InputError(f"give a list with one update for each party, not a {type(updates).__name__}")
    # A generator may hand out the same arrays again and again, with new values: one model's state dict.
    reuses_arrays = iter(updates) is updates
    form, raw = None, []
    for party, update in enumerate(updates):
        try:
            form, flat = form or Form(update), flatten(update)
        except InputError as error:
            raise InputError(f"party {party}: {error}") from None
        raw.append([(*tensor[:3], tensor[3].copy()) for tensor in flat] if reuses_arrays else flat)
    if form is None:
        raise InputError("give at least one update")
    return form, raw
