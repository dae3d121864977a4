"""Lets a node send an update again if the round that it entered failed before anything could be learned.

The ledger refuses an update that has entered an aggregation, so deterministic training would never get past
one failed round. But no sum is unmasked, and no committee counts, until enough nodes send one message more
than the one with which their updates entered. Until this node does, an empty file says that it may try again.
"""

import hashlib
from pathlib import Path
from typing import Self

from ... import _native
from ..._errors import InputError
from .._common.messages import Note
from .config import Node

KEPT = "retry"


class Retry:
    """What the node has noted about the update of this round."""

    def __init__(self, node: Node) -> None:
        self._node, self._fields = node, node.shelf.fields(KEPT)

    @classmethod
    def begin(cls, node: Node, site: _native.Site, tensors: list[bytes], weight: int | None) -> Self:
        """`tensors` are those of the global model and of the update."""
        retry = cls(node)
        if weight == 0:
            # It adds only zeros to a sum, however often.
            retry._note(allowed=True)
        elif node.folder and not node.allow_repeat:
            digest = hashlib.sha256(b"".join(hashlib.sha256(tensor).digest() for tensor in tensors))
            # Signed, so that the file's name tells nothing to whoever lacks the key.
            name = hashlib.sha256(_native.sign_retry(site, digest.digest())).hexdigest()
            file = node.folder / f"retry-{name}"
            retry._note(file=str(file), allowed=file.exists())
        return retry

    @property
    def is_allowed(self) -> bool:
        """Whether the ledger should let the update in although it has seen it."""
        return bool(self._fields.get("allowed"))

    def before_sending(self, has_entered: bool) -> None:
        """Call it before any messages leave, with whether the ledger has let the update in by now."""
        if not has_entered or not self._fields.get("file"):
            return
        file = Path(self._fields["file"])
        if not self._fields.get("entered"):
            if not self.is_allowed:
                file.parent.mkdir(mode=0o700, exist_ok=True)
                file.touch()
            self._note(entered=True)
            return
        try:
            # Of two runs that share the update, only one can remove the file.
            file.unlink()
        except FileNotFoundError:
            raise InputError("this update has gone on in another aggregation") from None
        self._note(file="")

    def _note(self, **fields: object) -> None:
        self._fields |= fields
        self._node.shelf.put(KEPT, Note(self._fields))
