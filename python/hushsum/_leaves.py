"""Reads one tensor or number of any library, and makes another like it.

NumPy is imported late, so that the command starts without it. PyTorch and JAX are never imported: whoever
holds one of their tensors has done that.
"""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

NUMBERS = {bool: "bool", int: "int64", float: "float64"}
"""The dtypes of Python's own numbers."""


@dataclass
class Leaf:
    dtype: str
    shape: tuple[int, ...]
    read: Callable[[], Any]
    """Gives the values as a NumPy array."""
    make: Callable[[bytearray], Any]
    """Makes one of the same type and device from little-endian bytes. It does not keep this one alive."""
    memory: Hashable = None
    """Where the values lie. Leaves that agree in this, and in dtype and shape, are tied."""


def leaf(value: Any) -> Leaf:
    """Takes only the types that are known to be numbers alone. NumPy would strip any other of the rest."""
    if is_instance(value, "torch", "Tensor"):
        return _torch(value)
    if is_instance(value, "jax", "Array") or is_instance(value, "jax", "ShapeDtypeStruct"):
        return _jax(value)
    if type(value) in NUMBERS or isinstance(value, list):
        return _numbers(value)
    if _is_bare_array(value):
        return _numpy(value)
    raise TypeError(_advice(value))


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_labelled(value: object) -> bool:
    """Whether it is a table, a series or a counter, whose labels say what each value means."""
    return isinstance(value, Counter) or any(hasattr(type(value), name) for name in ("reindex", "to_pandas"))


def is_torch_memory(value: Any) -> bool:
    """Whether it is a PyTorch tensor with values, or NumPy's view of one."""
    tensor = value.base if is_instance(value, "numpy", "ndarray") else value
    return is_instance(tensor, "torch", "Tensor") and tensor.numel() > 0


def _is_bare_array(value: Any) -> bool:
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        # Other subclasses add a mask or a unit, and fields are labels.
        is_plain = type(value) in (np.ndarray, np.memmap, np.matrix) or isinstance(value, np.generic)
        return is_plain and value.dtype.names is None and value.dtype.kind not in "OSU"
    # The tensors of other frameworks have both methods.
    return hasattr(type(value), "__array__") and hasattr(type(value), "numpy")


def _advice(value: Any) -> str:
    """Why the value is refused, and what to do. Its labels are private, so none is quoted."""
    import numpy as np

    kind = f"it is a {type(value).__name__}"
    if is_labelled(value) or getattr(getattr(value, "dtype", None), "names", None):
        return (
            f"{kind} with labels, and values are combined by position. Agree with all sites on one list of "
            "labels that may be public, and reindex to it: series.reindex(labels, fill_value=0).to_numpy() "
            "in pandas, or numpy.array([counter[label] for label in labels])"
        )
    if isinstance(value, np.ma.MaskedArray):
        return "it is a masked array, whose mask would be lost; give its filled(0), and the mask beside it"
    if hasattr(value, "state_dict"):
        return f"{kind}; give its state_dict()"
    if hasattr(value, "todense"):
        return f"{kind}, which is sparse; give its todense()"
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        return "it is an array of text or objects, and only numbers can be aggregated"
    if isinstance(value, str | bytes):
        return "it is text, and only numbers can be aggregated; leave it out"
    if hasattr(value, "__array__"):
        return (
            f"{kind}, which may hold more than numbers, such as labels or units. If each position means the "
            "same at every site, give numpy.asarray(it); if not, reindex it to an agreed list of labels first"
        )
    if isinstance(value, Iterable):
        return f"{kind}; give a list, in an order that all sites share"
    return f"{kind}, and not an array, a number, or a dict, list, tuple or dataclass of them"


def _numpy(value: Any) -> Leaf:
    import numpy as np

    array = np.asarray(value)
    make = _array_maker(array.dtype, array.shape)
    if isinstance(value, np.generic):
        return Leaf(_dtype_name(array.dtype), (), lambda: array, lambda data: make(data)[()])
    memory = (array.ctypes.data, array.strides, array.dtype)
    return Leaf(_dtype_name(array.dtype), array.shape, lambda: array, make, memory)


def _numbers(value: Any) -> Leaf:
    """A number, or a list of numbers. Python shares equal numbers as it likes, so they are never tied."""
    import numpy as np

    kinds = set(map(type, value)) if isinstance(value, list) else {type(value)}
    try:
        array = np.array(value, NUMBERS[float if float in kinds else kinds.pop()])
    except OverflowError:
        raise ValueError("it holds an int that does not fit in int64; give a float") from None
    make = _array_maker(array.dtype, array.shape)
    return Leaf(_dtype_name(array.dtype), array.shape, lambda: array, lambda data: make(data).tolist())


def _jax(array: Any) -> Leaf:
    import numpy as np

    jax = sys.modules["jax"]
    if not isinstance(array.dtype, np.dtype):
        raise TypeError("it is a random key, which cannot be aggregated; leave it out")
    make = _array_maker(array.dtype, array.shape)
    # An array that was never placed on a device must stay free to move to that of its next operand.
    sharding = array.sharding if getattr(array, "committed", False) else None

    def read() -> Any:
        if not isinstance(array, jax.Array):
            raise TypeError("it is a ShapeDtypeStruct, which has no values")
        return np.asarray(array)

    # JAX has no views, so tied arrays are one object. One ShapeDtypeStruct may describe many arrays.
    memory = id(array) if isinstance(array, jax.Array) else None
    return Leaf(
        _dtype_name(array.dtype), array.shape, read, lambda data: jax.device_put(make(data), sharding), memory
    )


def _torch(tensor: Any) -> Leaf:
    torch = sys.modules["torch"]
    if tensor.is_quantized:
        raise TypeError("it is quantised, with a scale of its own at each site; give its dequantize()")
    if any(getattr(tensor, "names", ())):
        raise TypeError(
            "its axes have names, which would be lost; align_to an agreed order, and rename(None)"
        )
    if hasattr(tensor, "full_tensor"):
        raise TypeError("it is spread over several devices; give its full_tensor()")
    dtype, shape = tensor.dtype, tuple(tensor.shape)
    # A meta tensor can describe a result, but could not hold its values.
    device = "cpu" if tensor.is_meta else tensor.device

    def read() -> Any:
        if tensor.is_meta:
            raise ValueError("it is on the meta device, where it has no values; load the weights first")
        dense = tensor.detach().to_dense().resolve_neg()
        # NumPy has no bfloat16, and only the bits matter.
        return (dense.view(torch.int16) if dtype == torch.bfloat16 else dense).numpy(force=True)

    def make(data: bytearray) -> Any:
        flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype, device="cpu")
        return flat.reshape(shape).to(device)

    memory: Hashable = id(tensor)
    if tensor.layout == torch.strided:
        # Meta tensors all have the address 0, but tied ones still share a storage.
        start = (tensor.untyped_storage(), tensor.storage_offset()) if tensor.is_meta else tensor.data_ptr()
        # Subclasses that wrap other tensors have no address either.
        memory = (tensor.device, start, tensor.stride(), tensor.is_neg()) if start else memory
    return Leaf(str(dtype).removeprefix("torch."), shape, read, make, memory)


def _array_maker(dtype: Any, shape: tuple[int, ...]) -> Callable[[bytearray], Any]:
    import numpy as np

    stored = dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype
    return lambda data: np.frombuffer(data, stored).reshape(shape).astype(dtype, copy=False)


@cache
def _dtype_name(dtype: Any) -> str:
    """NumPy works the name out anew each time, which takes longer than copying a small tensor."""
    # NumPy saves bfloat16 as two opaque bytes, and the command reads those as bfloat16 too.
    return "bfloat16" if dtype.name == "void16" else str(dtype.name)
