"""Takes nested containers apart into named leaves, and builds the same containers around other leaves."""

import contextlib
import copy
import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

from ._errors import InputError
from ._leaves import is_labelled

Keys = tuple[object, ...]
"""The way from the outermost container to a node."""

Branch = tuple[list[tuple[object, Any]], Callable[[list[Any]], Any]]
"""A container's keys and children, and a function that builds such a container from other children."""

Build = Callable[[Iterator[Any]], Any]
"""Builds a node, and takes from the iterator as many leaves as the node has."""

MAX_DEPTH = 100


class Tree:
    """An update, taken apart. `build` puts it together from other leaves, and keeps none of these alive."""

    def __init__(self, update: object) -> None:
        self._found: list[tuple[Keys, Any]] = []
        self.has_dict_of_counts = False
        """Whether some dict looks as if its keys were data, like those of a `Counter`."""
        self.build = self._walk(update, ())
        names = _distinct_names([keys for keys, _ in self._found])
        self.leaves = {name: leaf for name, (_, leaf) in zip(names, self._found, strict=True)}

    def _walk(self, node: Any, keys: Keys) -> Build:
        if node is None:
            return lambda _: None
        if len(keys) > MAX_DEPTH:
            raise InputError(f"the update is nested more than {MAX_DEPTH} deep, or contains itself")
        branch = _branch(node, is_root=not keys)
        if branch is None:
            self._found.append((keys or ("arr_0",), node))
            return next
        children, make = branch
        if isinstance(node, Mapping):
            self.has_dict_of_counts |= _are_counts([child for _, child in children])
        builds = [self._walk(child, (*keys, _plain_key(key))) for key, child in children]
        return lambda leaves: make([build(leaves) for build in builds])


def _branch(node: Any, is_root: bool) -> Branch | None:
    """Opens a container. Anything else is a leaf, to be read or refused as a whole."""
    if isinstance(node, list | tuple):
        return None if not is_root and _is_vector(node) else _sequence(node, is_root)
    if hasattr(type(node), "todense") or is_labelled(node):
        return None
    if isinstance(node, Mapping):
        return _optimizer(node) if _is_optimizer(node) else _mapping(node)
    if (jax := sys.modules.get("jax")) and not jax.tree_util.all_leaves([node]):
        return _pytree(node, jax.tree_util)
    return _dataclass(node) if dataclasses.is_dataclass(type(node)) else None


def _is_vector(node: Any) -> bool:
    """A list of numbers is one tensor. A tuple is a record, whose fields keep their own types."""
    return type(node) is list and set(map(type, node)) in ({bool}, {int}, {float}, {int, float})


def _are_counts(values: list[Any]) -> bool:
    """Whether these are all whole numbers, or all fractions, as in a histogram."""
    are_numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    return are_numbers and len({isinstance(value, Integral) for value in values}) == 1


def _sequence(node: Any, is_root: bool) -> Branch:
    kind, is_named = type(node), hasattr(node, "_fields")
    keys = node._fields if is_named else range(len(node))
    if is_root:
        # These are the names that `numpy.savez` gives, so Python and files can be mixed.
        keys = [f"arr_{index}" for index in range(len(node))]
    fallback = list if isinstance(node, list) else tuple
    make = _constructor(kind._make if is_named else kind, fallback(node), fallback)
    return list(zip(keys, node, strict=True)), make


def _mapping(node: Mapping[Any, Any]) -> Branch:
    children = dict(node.items())
    kind = partial(type(node), node.default_factory) if isinstance(node, defaultdict) else type(node)
    construct = _constructor(kind, children, OrderedDict if isinstance(node, OrderedDict) else dict)
    # `load_state_dict` reads the modules' versions from this attribute.
    metadata = vars(node).get("_metadata") if isinstance(node, OrderedDict) else None
    keys = list(children)

    def make(values: list[Any]) -> Any:
        mapping = construct(dict(zip(keys, values, strict=True)))
        if metadata is not None:
            vars(mapping)["_metadata"] = metadata
        return mapping

    return list(children.items()), make


def _constructor(kind: Any, content: Any, fallback: type) -> Any:
    """The container's own type, if it can be built from its content. An open `.npz` file, for one, cannot."""
    with contextlib.suppress(Exception):
        built = kind(content)
        if len(built) == len(content) and all(a is b for a, b in zip(built, content, strict=True)):
            return kind
    return fallback


def _is_optimizer(node: Mapping[Any, Any]) -> bool:
    return len(node) == 2 and "state" in node and "param_groups" in node


def _optimizer(node: Mapping[Any, Any]) -> Branch:
    """PyTorch's `param_groups` hold settings and the numbers of the parameters, which a rule would ruin."""
    kept = {key: copy.deepcopy(node[key]) if key == "param_groups" else None for key in node}
    return [("state", node["state"])], lambda values: copy.deepcopy(kept) | {"state": values[0]}


def _pytree(node: object, tree_util: Any) -> Branch:
    """A class that is registered with JAX, such as Flax's `TrainState`. Its static fields are kept."""
    children, definition = tree_util.tree_flatten_with_path(node, is_leaf=lambda other: other is not node)
    named = [(tree_util.keystr(path, simple=True), child) for path, child in children]
    return named, definition.unflatten


def _dataclass(node: Any) -> Branch:
    kind, fields = type(node), dataclasses.fields(node)

    def make(values: list[Any]) -> Any:
        # `__post_init__` has run on these values at each site, and must not change them a second time.
        built = object.__new__(kind)
        for field, value in zip(fields, values, strict=True):
            object.__setattr__(built, field.name, value)
        return built

    if others := set(getattr(node, "__dict__", ())) - {"__orig_class__", *(field.name for field in fields)}:
        raise InputError(
            f"the {kind.__name__} has the attribute {min(others)!r}, which is none of its fields"
        )
    return [(field.name, getattr(node, field.name)) for field in fields], make


def _plain_key(key: object) -> object:
    """The key as one of Python's own types, whose text is the same at every site."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, Integral):
        return int(key)
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    raise InputError(f"keys must be strings, integers or tuples of them, and one is a {type(key).__name__}")


def _distinct_names(paths: list[Keys]) -> list[str]:
    """Joins keys by dots, as PyTorch does. Names that would collide are spelled as subscripts."""
    names = [_dotted(keys) for keys in paths]
    uses = Counter(names)
    names = [
        name if uses[name] == 1 else "".join(f"[{key!r}]" for key in keys)
        for name, keys in zip(names, paths, strict=True)
    ]
    if len(set(names)) < len(names):
        raise InputError(f"two tensors would have the name {Counter(names).most_common(1)[0][0]!r}")
    return names


def _dotted(keys: Iterable[object]) -> str:
    return ".".join(_dotted(key) if isinstance(key, tuple) else str(key) for key in keys)
