"""All parties in this process."""

import json
import operator
import sys
from collections import deque
from collections.abc import Hashable, Iterable, ValuesView
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, Unpack

from . import _native
from ._errors import InputError
from ._leaves import is_torch_memory, leaf
from ._options import PlainOptions, PlanOptions, SimulateOptions, is_positional, keywords
from ._tensors import Form, Raw, flatten, flatten_base
from ._tree import Tree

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

    An update is an array of NumPy, PyTorch or JAX, or dicts, lists and tuples of them at any depth. With
    `base`, the rule applies to the differences from that model. The options and the report are those of
    `hushsum simulate`. Without updates, `parties` and `dim` generate some.
    """
    given = keywords(rule, options, SimulateOptions.__optional_keys__)
    sizes = [size for size in (options.get("parties"), options.get("dim")) if size is not None]
    if len(sizes) != (2 if updates is None else 0):
        raise InputError("give either the updates, or both parties and dim")
    if updates is None:
        import numpy as np

        values, report = _native.simulate(given, None, flatten_base(base))
        form = Form(np.frombuffer(values["arr_0"], np.float32))
    else:
        form, raw, raw_base = _flatten_all(updates, base)
        values, report = _native.simulate(given, raw, raw_base)
    return Result(form.fill(values), json.loads(report))


def plain(
    rule: str, updates: Iterable[Update], *, base: Update | None = None, **options: Unpack[PlainOptions]
) -> Update:
    """Bit for bit the value of `simulate` without faults, computed in the clear. It is for experiments."""
    given = keywords(rule, options, PlainOptions.__optional_keys__)
    form, raw, raw_base = _flatten_all(updates, base)
    value: Update = form.fill(_native.plain(given, raw, raw_base))
    return value


def plan(
    rule: str, *, parties: int, like: object = None, base: object = None, **options: Unpack[PlanOptions]
) -> dict[str, Any]:
    """The parameters, guarantees and predicted cost of a rule, as `hushsum plan --json` gives them.

    Give either `dim`, a number of float32 values, or `like`, an update whose shapes and dtypes to take.
    With `base`, the plan is for differences from that model, whose shapes and dtypes will do for `like`.
    """
    sizes = [size for size in (like, options.get("dim")) if size is not None]
    if len(sizes) > 1 or (not sizes and base is None):
        raise InputError("give either dim or like, or only a base")
    given = keywords(rule, {"parties": parties, **options}, PlanOptions.__optional_keys__ | {"parties"})
    specs = None if like is None else Form(like).specs
    report: dict[str, Any] = json.loads(_native.plan(given, specs, flatten_base(base)))
    return report


def _flatten_all(updates: Iterable[object], base: object) -> tuple[Form, list[Raw], Raw | None]:
    if isinstance(updates, str) or not is_positional(updates):
        raise InputError(
            f"give a list with one update for each party, not a {type(updates).__name__}; "
            "reindex labelled data to an agreed list first"
        )
    # A generator may train one model again and again, which changes the base and the earlier updates.
    is_listed = isinstance(updates, list | tuple | deque | ValuesView)
    is_lazy = not is_listed and not hasattr(updates, "__array__")
    raw_base, form, raw = flatten_base(base, copy=is_lazy), None, []
    for party, update in enumerate(updates):
        try:
            form = form or Form(update)
            raw.append(flatten(update, copy=is_lazy))
        except InputError as error:
            raise InputError(f"party {party}: {error}") from None
    if form is None:
        raise InputError("give at least one update")
    if is_listed:
        _refuse_views_of_one_model(updates)
    return form, raw, raw_base


def _refuse_views_of_one_model(updates: Iterable[object]) -> None:
    """`state_dict()` gives new views of a model's memory, so those taken earlier have the latest values too.

    The very same tensors, as in `[state] * 3`, are meant to be equal.
    """
    firsts: dict[Hashable, tuple[int, list[Any]]] = {}
    for party, update in enumerate(updates if "torch" in sys.modules else ()):
        tensors = [tensor for tensor in Tree(update).leaves.values() if is_torch_memory(tensor)]
        first, theirs = firsts.setdefault(tuple(leaf(tensor).memory for tensor in tensors), (party, tensors))
        if tensors and not any(map(operator.is_, tensors, theirs)):
            raise InputError(
                f"the updates of parties {first} and {party} are views of one model's memory, so both have "
                "its latest values. Take each with copy.deepcopy(model.state_dict()), or give a generator; "
                "for equal updates, give the same one again"
            )
