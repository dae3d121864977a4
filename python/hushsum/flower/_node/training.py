"""Calls the app to train, and takes the update and the weight from its reply. Nothing else of it is kept."""

import hashlib

from flwr.app import ArrayRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from ..._errors import InputError
from ..._options import whole_weight
from .._common.messages import APP_RECORD_PREFIX, TrainRequest
from .._common.model import Model, to_model


class Training:
    """Turns the message back into the one that the strategy made. `base` is the global model in it."""

    def __init__(self, request: TrainRequest, message: Message, context: Context) -> None:
        self._request, self._message, self._context = request, message, context
        records = message.content.items()
        message.content = RecordDict(
            {
                name.removeprefix(APP_RECORD_PREFIX): r
                for name, r in records
                if name.startswith(APP_RECORD_PREFIX)
            }
        )
        self.base = to_model(message.content.array_records[request.model_record])

    def digest(self) -> bytes:
        """A hash of all that the server tells the app. Only nodes with the same hash are aggregated together.

        Order counts too, since many apps take their layers, or their one record, by position.
        """
        request, metadata = self._request, self._message.metadata
        told: list[object] = [
            metadata.message_type,
            metadata.group_id,
            request.model_record,
            request.weight_key,
        ]
        # Flower sends the run's config as a map, which arrives in any order.
        told.append(sorted(self._context.run_config.items()))
        for name, record in self._message.content.items():
            if isinstance(record, ArrayRecord):
                arrays = [
                    (key, a.dtype, tuple(a.shape), a.stype, sha256(a.data)) for key, a in record.items()
                ]
                told.append((name, arrays))
            else:
                told.append((name, type(record).__name__, list(record.items())))
        return sha256(ascii(told).encode())

    def run(self, app: ClientAppCallable, is_weighted: bool) -> tuple[Model, int | None]:
        """The trained model, and its weight if the rule has weights."""
        has_other_arrays = len(self._message.content.array_records) > 1
        reply = app(self._message, self._context)
        update, name = _update(reply, self.base), self._request.model_record
        # Otherwise the server could name a decoy as the model, and find the update by seeing for which decoys
        # the difference is out of range.
        if has_other_arrays and name not in reply.content.array_records:
            raise InputError(
                f"the message holds several ArrayRecords and the server calls {name!r} the model, "
                "so the reply's ArrayRecord must have that name"
            )
        return update, _weight(reply, self._request.weight_key) if is_weighted else None


def _update(reply: Message, base: Model) -> Model:
    if reply.has_error():
        raise InputError(f"training failed: {reply.error.reason}")
    legacy_status = reply.content.config_records.get("fitres.status")
    if legacy_status is not None and legacy_status["code"] != 0:
        raise InputError(f"training failed: {legacy_status['message']!r}")
    if len(reply.content.array_records) != 1:
        raise InputError("a training reply must hold exactly one ArrayRecord")
    update = to_model(*reply.content.array_records.values())
    # Apps often train in another precision than that of the model that they were sent.
    for name in update.keys() & base.keys():
        if base[name].dtype.kind == "f" and update[name].dtype.kind in "fiu":
            update[name] = update[name].astype(base[name].dtype, copy=False)
    return update


def _weight(reply: Message, key: str) -> int | None:
    weights = [record[key] for record in reply.content.metric_records.values() if key in record]
    if len(weights) != 1:
        raise InputError(f"a training reply must hold its weight as {key!r} in one MetricRecord")
    return whole_weight(weights[0])


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
