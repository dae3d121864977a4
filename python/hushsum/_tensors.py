"""Takes updates apart into named bytes, and puts results together in the same form."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

from ._errors import InputError
from ._leaves import Leaf, leaf
from ._tree import Tree

Spec = tuple[str, str, tuple[int, ...], str | None]
"""A tensor's name, dtype and shape, and the name of an earlier tensor that it is tied to."""

Raw = list[tuple[Spec, Any]]
"""Tensors with their little-endian bytes in C order. A tied one has `None`, so that it is copied once."""

T = TypeVar("T")


def flatten(update: object, *, copy: bool = False) -> Raw:
    """With `copy`, the bytes stay as they are when the caller's tensors change."""
    import numpy as np

    def read(tensor: Leaf) -> Any:
        array = tensor.read()
        stored = array.dtype.newbyteorder("<") if array.dtype.byteorder == ">" else array.dtype
        return array.astype(stored, order="C", copy=copy).reshape(-1).view(np.uint8)

    return [
        (spec, _naming(spec[0], read, tensor) if spec[3] is None else None)
        for spec, tensor in _tensors(Tree(update))
    ]


def flatten_base(base: object, *, copy: bool = False) -> Raw | None:
    try:
        return None if base is None else flatten(base, copy=copy)
    except InputError as error:
        raise InputError(f"the base model: {error}") from None


class Form:
    """All about an update but its values."""

    def __init__(self, update: object) -> None:
        import numpy as np

        tree = Tree(update)
        self.is_numpy = all(isinstance(value, np.ndarray) for value in tree.leaves.values())
        tensors = list(_tensors(tree))
        self.specs = [spec for spec, _ in tensors]
        self.has_dict_of_counts = tree.has_dict_of_counts
        self._makers = [tensor.make for _, tensor in tensors]
        self._build = tree.build

    def fill(self, values: Mapping[str, bytearray]) -> Any:
        """An update of this form, with the bytes of a result."""
        tensors: dict[str, Any] = {}
        for (name, _, _, twin), make in zip(self.specs, self._makers, strict=True):
            # In a simulation, other parties may not have tied them.
            if twin is not None and values[twin] == values[name]:
                tensors[name] = tensors[twin]
            else:
                tensors[name] = make(values[name])
        return self._build(iter(tensors.values()))


def _tensors(tree: Tree) -> Iterator[tuple[Spec, Leaf]]:
    # Each leaf is kept until the end, or a later one could be given the same address.
    firsts: dict[Hashable, tuple[str, Leaf]] = {}
    for name, value in tree.leaves.items():
        tensor, first = _naming(name, leaf, value), name
        if tensor.memory is not None and 0 not in tensor.shape:
            first, _ = firsts.setdefault((tensor.memory, tensor.dtype, tensor.shape), (name, tensor))
        yield (name, tensor.dtype, tensor.shape, None if first == name else first), tensor


def _naming(name: str, function: Callable[[Any], T], tensor: object) -> T:
    """Calls the function, and names the tensor in whatever its library or this package has against it."""
    try:
        return function(tensor)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"tensor {name!r} cannot be used: {error}") from None
