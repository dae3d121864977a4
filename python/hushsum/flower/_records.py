"""Models and training instructions, as Flower holds them."""

import hashlib
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message
from numpy.typing import NDArray

Model = dict[str, NDArray[Any]]


def load(record: ArrayRecord) -> Model:
    arrays = {name: array.numpy() for name, array in record.items()}
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def store(model: Model) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in model.items()})


def with_dtypes_of(base: Model, record: ArrayRecord) -> ArrayRecord:
    """Flower's strategies turn integers, and some turn float32, into float64. This undoes that."""
    model = load(record)
    for name in model.keys() & base.keys():
        if model[name].dtype.kind == "f" and base[name].dtype.kind != "f":
            model[name] = np.rint(model[name])
        model[name] = model[name].astype(base[name].dtype, copy=False)
    return store(model)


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
