"""The client's side: it trains, keeps the update, and answers only with the protocol's messages."""

import io
import logging
from collections.abc import Callable

import numpy as np
from flwr.app import Context, Error, Message, MessageType, RecordDict
from flwr.common.constant import ErrorCode, MessageTypeLegacy
from numpy.typing import ArrayLike

from ... import _native
from ..._errors import AggregationError, InputError
from ..._options import whole_weight
from ..._transport import Aggregation, Client
from .._common.messages import DROPPED_OUT, TOLD, MalformedError, Note
from .._common.model import Model, instructions, load
from . import redaction as _exceptions
from .config import Node, RefusalError
from .retry import Retry

App = Callable[[Message, Context], Message]

log = logging.getLogger("flwr")

FACTS = ("id", "cohort", "fingerprint", "federation", "secret")
"""The fields of a training message that a node needs again in each step."""


class Mod:
    """Lets training results leave this node through hushsum alone. List it first among the mods.

    The node's `node_config` names its federation file and its key, as "hushsum-federation" and
    "hushsum-key". Under Flower's simulation engine it needs neither, and trusts the server. Set `simulation`
    to get that on a test grid of your own, and never in a deployment.
    """

    def __init__(self, *, simulation: bool = False) -> None:
        self._simulation = simulation
        _exceptions.keep_local()

    def __call__(self, message: Message, context: Context, call_next: App) -> Message:
        category = message.metadata.message_type.partition(".")[0]
        if category == MessageTypeLegacy.GET_PARAMETERS:
            return _refuse(message, "it hands out no parameters; give the strategy its initial_parameters")
        try:
            if category == MessageType.TRAIN:
                return Message(self._answer(message, context, call_next).pack(), reply_to=message)
            reply = call_next(message, context)
            if reply.has_content() and any(reply.content.array_records.values()):
                raise RefusalError(f"its reply to {category!r} holds plain arrays")
            return reply
        except MalformedError as error:
            return _refuse(message, f"{error}; it trains only behind hushsum.flower.Strategy or Workflow")
        except RefusalError as error:
            return _refuse(message, str(error))
        # Flower would send the exception's text to the server, and it may quote data or an update.
        except Exception as error:
            expected = isinstance(error, InputError | AggregationError)
            reason = str(error).replace("pass allow_repeat", "set hushsum-allow-repeat in node_config")
            reason = reason.replace("give ledger", "give hushsum-ledger, in node_config,")
            log.error("hushsum: this node drops out: %s", reason, exc_info=not expected)
            return _error(message, DROPPED_OUT)

    def _answer(self, message: Message, context: Context, call_next: App) -> Note:
        note = Note.unpack(message.content)
        node, kind = Node(context, self._simulation), note.get("kind", str)
        if kind == "hello":
            return Note(_introduction(node, note))
        if kind == "train":
            node.shelf.clear()
            node.check_state(list(context.state))
        elif node.shelf.fields("facts").get("id") != note.get("id", str):
            raise RefusalError("it is not in this aggregation")
        try:
            if kind != "train":
                return _step(node, _resume(node), note)
            reply = _step(node, _train(node, note, message, context, call_next), note)
            reply.fields |= {"context": node.shelf.fields("facts").get("context", b"")}
            reply.fields |= _introduction(node, note)
            return reply
        except Exception:
            node.shelf.clear()
            raise


mod = Mod()


def _introduction(node: Node, note: Note) -> dict[str, bytes]:
    _, site = node.membership(note)
    return {"introduction": _native.introduce(site, note.get("challenge", str))}


def _train(node: Node, note: Note, message: Message, context: Context, call_next: App) -> Client:
    federation, site = node.membership(note)
    told = {
        name.removeprefix(TOLD): record for name, record in message.content.items() if name.startswith(TOLD)
    }
    message.content = RecordDict(told)
    base_record, weight_key = note.get("base", str), note.get("weight", str)
    base, has_other_arrays = (
        load(message.content.array_records[base_record]),
        len(message.content.array_records) > 1,
    )
    facts = Note({name: note.fields[name] for name in FACTS if name in note.fields})
    facts.fields |= {"context": instructions(message, context, base_record, weight_key), "names": list(base)}
    aggregation = _aggregation(node, federation, facts, base)
    if aggregation.server is not None:
        node.check_weight(weight_key)

    reply = call_next(message, context)
    update = _update(reply, base)
    # The server could otherwise name a decoy, and find the update by seeing which decoys are out of range.
    if has_other_arrays and base_record not in reply.content.array_records:
        raise InputError(
            f"the message holds several ArrayRecords and the server calls {base_record!r} the model, "
            "so the reply's ArrayRecord must have that name"
        )
    weight = None if aggregation.server is None else _weight(reply.content, weight_key)
    facts.parts = [_npy(array) for array in base.values()]
    kept = [_npy(update[name]) for name in sorted(update)]
    retry = Retry.begin(node, site, [*facts.parts, *kept], weight)
    client = Client(aggregation, update, key=node.membership(note, retry.is_allowed)[1], weight=weight)
    node.shelf.put("facts", facts)
    node.shelf.put("update", Note({}, kept))
    return client


def _resume(node: Node) -> Client:
    facts = Note(node.shelf.fields("facts"))

    def model(kept: str, names: list[str]) -> Model:
        arrays = (np.load(io.BytesIO(part)) for part in node.shelf.get(kept).parts)
        return dict(zip(names, arrays, strict=True))

    names: list[str] = facts.get("names", list)
    base = model("facts", names)
    update = model("update", sorted(names)) if node.shelf.fields("update") else None
    federation, site = node.membership(facts, Retry(node).is_allowed)
    state = node.shelf.get("client").parts[0]
    return Client.resume(_aggregation(node, federation, facts, base), update, state, key=site)


def _step(node: Node, client: Client, note: Note) -> Note:
    reply = Note.carrying(client.step(note.get("now", float), note.mail()))
    if reply.parts:
        Retry(node).before_sending(has_entered=client.aggregation.server is None or not client.needs_update)
    if not client.done:
        reply.fields |= {} if client.deadline is None else {"deadline": client.deadline}
        if not client.needs_update and node.shelf.fields("update"):
            node.shelf.drop("update")
        node.shelf.put("client", Note({}, [client.suspend()]))
        return reply
    node.shelf.clear()
    try:
        result = client.result()
    except AggregationError as error:
        # A sum's client that refuses must look like any other dropout.
        if client.aggregation.server is not None:
            raise
        # The other members hear the same through the protocol, and it says nothing of any update.
        reply.fields |= {"failure": str(error), "named": error.parties}
        return reply
    reply.fields["done"] = True
    if result.value is not None:
        reply.fields |= {"counted": result.report["counted"], "named": result.report["excluded"]}
        reply.parts = [*reply.parts, *(array.tobytes() for array in result.value.values())]
    return reply


def _aggregation(node: Node, federation: _native.Federation, facts: Note, base: Model) -> Aggregation:
    cohort = facts.numbers("cohort")
    try:
        aggregation = Aggregation(
            federation, id=facts.get("id", str), base=base, context=facts.get("context", bytes), cohort=cohort
        )
    except InputError as error:
        raise RefusalError(str(error)) from None
    if aggregation.fewest < node.least_cohort:
        raise RefusalError(
            f"a result could cover as few as {aggregation.fewest} nodes, "
            f"and its hushsum-min-cohort is {node.least_cohort}"
        )
    return aggregation


def _update(reply: Message, base: Model) -> Model:
    if reply.has_error():
        raise InputError(f"training failed: {reply.error.reason}")
    status = reply.content.config_records.get("fitres.status")
    if status is not None and status["code"] != 0:
        raise InputError(f"training failed: {status['message']!r}")
    if len(reply.content.array_records) != 1:
        raise InputError("a training reply must hold exactly one ArrayRecord")
    update = load(next(iter(reply.content.array_records.values())))
    # Apps often train in another precision than that of the model that they were sent.
    for name in update.keys() & base.keys():
        if base[name].dtype.kind == "f" and update[name].dtype.kind in "fiu":
            update[name] = update[name].astype(base[name].dtype, copy=False)
    return update


def _weight(content: RecordDict, key: str) -> int | None:
    weights = [record[key] for record in content.metric_records.values() if key in record]
    if len(weights) != 1:
        raise InputError(f"a training reply must hold its weight as {key!r} in one MetricRecord")
    return whole_weight(weights[0])


def _npy(array: ArrayLike) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _refuse(message: Message, reason: str) -> Message:
    log.error("hushsum: this node refuses a message: %s", reason)
    return _error(message, f"hushsum: {reason}")


def _error(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
