"""What the server and the mod say to each other, inside Flower's records."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from flwr.app import ConfigRecord, RecordDict

from ... import _native
from ..._transport import Envelope

VERSION = _native.PROTOCOL_VERSION
RECORD = "hushsum"
TOLD = "hushsum.told."
"""Starts the name of each record of a training message, so that an app without the mod finds no model."""
SEGMENT_BYTES = 4 << 20
"""Flower sends each record as one object, two at a time, and gives an upload up if none arrives for 180 s.
It cuts its own arrays into 5 MiB."""
DROPPED_OUT = "hushsum: it dropped out; its own log has the reason"
"""All that the server hears of a reason that may be private."""

T = TypeVar("T")


class MalformedError(Exception):
    """The other side did not send a note of this version."""


@dataclass(repr=False)
class Note:
    """A few small fields, and any number of byte strings of any length. Either may be secret."""

    fields: dict[str, Any]
    parts: Sequence[bytes] = field(default_factory=list)

    @classmethod
    def carrying(cls, mail: Iterable[Envelope], **fields: Any) -> Self:
        mail = list(mail)
        return cls({**fields, "peers": [peer for peer, _ in mail]}, [message for _, message in mail])

    def mail(self) -> list[Envelope]:
        return list(zip(self.numbers("peers"), self.parts, strict=False))

    def get(self, name: str, kind: type[T]) -> T:
        value = self.fields.get(name)
        if not isinstance(value, kind):
            raise MalformedError(f"the field {name!r} is missing or malformed")
        return value

    def numbers(self, name: str) -> list[int]:
        numbers: list[Any] = self.get(name, list)
        if not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise MalformedError(f"the field {name!r} is malformed")
        return numbers

    def pack(self) -> RecordDict:
        header = {**self.fields, "version": VERSION, "sizes": [len(part) for part in self.parts]}
        # Flower cannot count the bytes of an empty list.
        content = RecordDict({RECORD: ConfigRecord({k: v for k, v in header.items() if v != []})})
        for index, pieces in enumerate(_segments(self.parts)):
            content[f"{RECORD}.{index}"] = ConfigRecord({"pieces": pieces})
        return content

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        records = content.config_records
        if RECORD not in records:
            raise MalformedError("the message is not one of hushsum's")
        note = cls({"sizes": [], "peers": [], "named": [], **records[RECORD]})
        if note.get("version", int) != VERSION:
            raise MalformedError("the releases of hushsum differ")
        names = itertools.takewhile(
            records.__contains__, (f"{RECORD}.{index}" for index in itertools.count())
        )
        listed = (piece for name in names for piece in cls(dict(records[name])).get("pieces", list))
        pieces, sizes = (piece for piece in listed if isinstance(piece, bytes)), note.numbers("sizes")
        note.parts = [b"".join(itertools.islice(pieces, len(_starts(size)))) for size in sizes]
        if [len(part) for part in note.parts] != sizes:
            raise MalformedError("a segment is missing")
        return note


def _starts(size: int) -> range:
    return range(0, size, SEGMENT_BYTES)


def _segments(parts: Iterable[bytes]) -> list[list[bytes]]:
    """Short parts share a segment, and only one that is too long for a segment is cut, and so copied."""
    segments: list[list[bytes]] = []
    room = 0
    for piece in (part[start : start + SEGMENT_BYTES] for part in parts for start in _starts(len(part))):
        if len(piece) > room:
            segments.append([])
            room = SEGMENT_BYTES
        segments[-1].append(piece)
        room -= len(piece)
    return segments
