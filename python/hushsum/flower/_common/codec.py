"""Encodes dataclasses as Flower's records, and checks each field against its type when it decodes them.

A value becomes a flat header of small fields and a payload of byte strings. A `list[bytes]` or a
`list[Envelope]` goes in the payload, and may have any size. Other fields may be scalars, lists of scalars,
dataclasses, or unions of dataclasses, and a scalar may be optional. An `int` is never negative.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin

from flwr.app import ConfigRecord, RecordDict

from ..._native import PROTOCOL_VERSION
from ..._transport import Envelope

HEADER_RECORD = "hushsum"
CHUNK_BYTES = 4 << 20
"""The most payload in a record. Flower uploads each record whole, and gives up if none arrives for 180 s."""


class MalformedError(Exception):
    """A message is not one of this release, or does not have the declared types."""


def encode(value: Any) -> tuple[dict[str, Any], list[bytes]]:
    """The header and the payload of a dataclass. The header holds the lengths of the payload's parts."""
    header: dict[str, Any] = {}
    payload: list[bytes] = []

    # A name is a path of fields, such as "step.outbox.", and is "" for the value itself.
    def put(name: str, declared: object, item: Any) -> None:
        if is_dataclass(item):
            header[f"{name}kind"] = type(item).__name__
            for field in fields(item):
                put(f"{name}{field.name}.", field.type, getattr(item, field.name))
        elif declared == list[Envelope]:
            put(f"{name}peers.", list[int], [peer for peer, _ in item])
            put(name, list[bytes], [message for _, message in item])
        elif declared == list[bytes]:
            put(f"{name}lengths.", list[int], [len(part) for part in item])
            payload.extend(item)
        # A record cannot hold None, and Flower fails to count the bytes of an empty list.
        elif item not in (None, []):
            header[name.removesuffix(".")] = item

    put("", type(value), value)
    return header, payload


def decode(expected: type | UnionType, header: Mapping[str, Any], read: Callable[[int], bytes]) -> Any:
    """The inverse of `encode`. `read` takes the length of the payload's next part, and returns that part."""

    def get(name: str, declared: Any) -> Any:
        options = get_args(declared) if isinstance(declared, UnionType) else (declared,)
        for kind in options:
            if isinstance(kind, type) and is_dataclass(kind) and header.get(f"{name}kind") == kind.__name__:
                return kind(*(get(f"{name}{field.name}.", field.type) for field in fields(kind)))
        if declared == list[Envelope]:
            peers, messages = get(f"{name}peers.", list[int]), get(name, list[bytes])
            if len(peers) == len(messages):
                return list(zip(peers, messages, strict=True))
        elif declared == list[bytes]:
            return [read(length) for length in get(f"{name}lengths.", list[int])]
        else:
            item = header.get(name.removesuffix("."), [] if get_origin(declared) is list else None)
            if any(_has_type(item, option) for option in options):
                return item
        raise MalformedError(f"the field {name.removesuffix('.') or 'kind'!r} is missing or malformed")

    return get("", expected)


def _has_type(item: Any, declared: Any) -> bool:
    if get_origin(declared) is list:
        return isinstance(item, list) and all(_has_type(each, *get_args(declared)) for each in item)
    return type(item) is int and item >= 0 if declared is int else isinstance(item, declared)


def to_records(message: object) -> RecordDict:
    """The content of a Flower message: the header's record, and then the payload in numbered records."""
    header, payload = encode(message)
    content = RecordDict({HEADER_RECORD: ConfigRecord({"version": PROTOCOL_VERSION, **header})})
    for index, pieces in enumerate(_chunks(payload)):
        content[f"{HEADER_RECORD}.{index}"] = ConfigRecord({"pieces": pieces})
    return content


def from_records(expected: type | UnionType, content: RecordDict) -> Any:
    """The message of the `expected` type in untrusted content, or else a `MalformedError`."""
    records = content.config_records
    if HEADER_RECORD not in records:
        raise MalformedError("the message is not one of hushsum's")
    if records[HEADER_RECORD].get("version") != PROTOCOL_VERSION:
        raise MalformedError("the releases of hushsum differ")
    names = itertools.takewhile(records.__contains__, (f"{HEADER_RECORD}.{at}" for at in itertools.count()))
    chunks: list[Any] = [records[name].get("pieces") for name in names]
    if not _has_type(chunks, list[list[bytes]]):
        raise MalformedError("the payload is malformed")
    pieces = itertools.chain.from_iterable(chunks)

    def read(length: int) -> bytes:
        part = b"".join(itertools.islice(pieces, len(range(0, length, CHUNK_BYTES))))
        if len(part) != length:
            raise MalformedError("some of the payload is missing")
        return part

    return decode(expected, records[HEADER_RECORD], read)


def _chunks(payload: Iterable[bytes]) -> list[list[bytes]]:
    """Groups short parts. Only a part that is longer than a chunk is cut, since cutting copies it."""
    chunks: list[list[bytes]] = []
    room = 0
    for piece in (part[at : at + CHUNK_BYTES] for part in payload for at in range(0, len(part), CHUNK_BYTES)):
        if len(piece) > room:
            chunks.append([])
            room = CHUNK_BYTES
        chunks[-1].append(piece)
        room -= len(piece)
    return chunks
