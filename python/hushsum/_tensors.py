"""Takes updates apart into named bytes, and puts results together in the same form.

NumPy is imported late, so that the command starts without it. PyTorch is never imported: whoever holds
a tensor has done that.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ._errors import InputError

Spec = tuple[str, str, tuple[int, ...]]
Raw = list[tuple[str, str, tuple[int, ...], Any]]


def flatten(update: object) -> Raw:
    """Each tensor's name, dtype, shape, and little-endian bytes in C order."""
    import numpy as np

    raw = []
    for name, tensor in _named(update).items():
        _, dtype, shape = _spec(name, tensor)
        if _is_torch(tensor):
            tensor = _to_numpy(name, tensor)
        array = np.asarray(tensor)
        if array.dtype.byteorder == ">":
            array = array.astype(array.dtype.newbyteorder("<"))
        raw.append((name, dtype, shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8)))
    return raw


def flatten_base(base: object) -> Raw | None:
    try:
        return None if base is None else flatten(base)
    except InputError as error:
        raise InputError(f"the base model: {error}") from None


class Form:
    """All about an update but its values."""

    def __init__(self, update: object) -> None:
        named = _named(update)
        self.specs = [_spec(name, tensor) for name, tensor in named.items()]
        self._makers = {name: _maker(tensor) for name, tensor in named.items()}
        self._container = type(update)
        self._metadata = getattr(update, "_metadata", None)
        self._tied_to: dict[str, str] = {}
        first: dict[object, str] = {}
        for name, tensor in named.items():
            if _is_torch(tensor) and tensor.layout == sys.modules["torch"].strided:
                place = (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
                self._tied_to[name] = first.setdefault(place, name)

    def fill(self, values: Mapping[str, bytearray]) -> Any:
        """An update of this form, with the bytes of a result."""
        tensors: dict[str, Any] = {}
        for name, make in self._makers.items():
            twin = self._tied_to.get(name, name)
            # Other parties may not have tied them.
            tensors[name] = (
                tensors[twin] if twin != name and values[twin] == values[name] else make(values[name])
            )
        if issubclass(self._container, OrderedDict):
            ordered = OrderedDict(tensors)
            if self._metadata is not None:
                # `load_state_dict` reads the modules' versions from it.
                vars(ordered)["_metadata"] = self._metadata
            return ordered
        if issubclass(self._container, Mapping):
            return tensors
        if issubclass(self._container, list):
            return list(tensors.values())
        return tuple(tensors.values()) if issubclass(self._container, tuple) else tensors["arr_0"]


def _named(update: object) -> Mapping[str, Any]:
    """Tensors without names get those that `numpy.savez` gives, so Python and files can be mixed."""
    if not isinstance(update, Mapping):
        tensors = update if isinstance(update, list | tuple) else [update]
        return {f"arr_{index}": tensor for index, tensor in enumerate(tensors)}
    for name in update:
        if not isinstance(name, str):
            raise InputError(f"the names of tensors must be strings, and {name!r} is not")
    return update


def _is_torch(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))


def _spec(name: str, tensor: Any) -> Spec:
    import numpy as np

    if _is_torch(tensor):
        return name, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
    if hasattr(tensor, "mask") and isinstance(tensor, np.ma.MaskedArray):
        raise InputError(f"tensor {name!r} is a masked array; fill it first")
    try:
        array = np.asarray(tensor)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"tensor {name!r} is not an array: {error}") from None
    if array.dtype.hasobject or array.dtype.kind in "SU":
        raise InputError(
            f"tensor {name!r} is a {type(tensor).__name__}, and not an array of numbers; "
            "an update is an array, or a list or dict of arrays, such as model.state_dict()"
        )
    return name, _dtype_name(array.dtype), array.shape


@cache
def _dtype_name(dtype: Any) -> str:
    """NumPy works the name out anew each time, which takes longer than copying a small tensor."""
    return str(dtype.name)


def _to_numpy(name: str, tensor: Any) -> Any:
    torch = sys.modules["torch"]
    try:
        dense = tensor.detach().to_dense().resolve_neg()
        # NumPy has no bfloat16, and only the bits matter.
        return (dense.view(torch.int16) if dense.dtype == torch.bfloat16 else dense).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"tensor {name!r}, of {tensor.dtype}, cannot be read: {error}") from None


def _maker(tensor: Any) -> Callable[[bytearray], Any]:
    """Makes a tensor of the same library, dtype, shape and device, and does not keep this one alive."""
    import numpy as np

    if _is_torch(tensor):
        torch, kind, shape, device = sys.modules["torch"], tensor.dtype, tensor.shape, tensor.device
        return lambda data: (
            (torch.frombuffer(data, dtype=kind) if data else torch.empty(0, dtype=kind))
            .reshape(shape)
            .to(device)
        )
    array = np.asarray(tensor)
    dtype, shape = array.dtype, array.shape
    stored = dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype
    return lambda data: np.frombuffer(data, stored).reshape(shape).astype(dtype, copy=False)
