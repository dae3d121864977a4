"""Converts between Flower's `ArrayRecord` and a dict of NumPy arrays."""

from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from ..._errors import InputError

Tensor = NDArray[Any]
Model = dict[str, Tensor]


def to_model(record: ArrayRecord) -> Model:
    arrays = {name: array.numpy() for name, array in record.items()}
    for name, array in arrays.items():
        if array.dtype.kind == "V" and array.dtype.names is None:
            # The legacy API does not keep the dtype's name.
            dtype = record[name].dtype or "bfloat16 or the like"
            raise InputError(
                f"tensor {name!r} is {dtype}. Flower stores arrays in NumPy's format, which lacks that "
                "dtype, so its strategies would read raw bytes; send it as float32, which holds it exactly"
            )
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def to_array_record(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in model.items()})
