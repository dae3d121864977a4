"""Models and training instructions, as Flower holds them."""

import hashlib
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message
from numpy.typing import NDArray

from ..._errors import InputError

Model = dict[str, NDArray[Any]]


def load(record: ArrayRecord) -> Model:
    arrays = {name: array.numpy() for name, array in record.items()}
    for name, array in arrays.items():
        if array.dtype.kind == "V" and array.dtype.names is None:
            # The legacy API keeps no name of a dtype.
            dtype = record[name].dtype or "bfloat16 or the like"
            raise InputError(
                f"tensor {name!r} is {dtype}. Flower stores arrays in NumPy's format, which lacks that "
                "dtype, so its strategies would read raw bytes; send it as float32, which holds it exactly"
            )
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def store(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in model.items()})


def instructions(message: Message, context: Context, base_record: str, weight_key: str) -> bytes:
    """A hash of all that the server tells the app. Nodes that are told different things get no aggregate.

    Order counts too, since many apps take their layers, or their one record, by position.
    """
    told: list[object] = [message.metadata.message_type, message.metadata.group_id, base_record, weight_key]
    # A map in Flower's messages, which arrives in any order.
    told.append(sorted(context.run_config.items()))
    for name, record in message.content.items():
        if isinstance(record, ArrayRecord):
            arrays = [(key, a.dtype, tuple(a.shape), a.stype, _hash(a.data)) for key, a in record.items()]
            told.append((name, arrays))
        else:
            told.append((name, type(record).__name__, list(record.items())))
    return _hash(ascii(told).encode())


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
