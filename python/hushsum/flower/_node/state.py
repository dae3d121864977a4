"""What a node keeps from one message to the next."""

import contextlib
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from flwr.app import ConfigRecord, Context

from .._common.messages import Note

RECORD = "hushsum.state"
MOST_IN_CONTEXT = 4 << 20
"""A SuperNode copies the whole context twice for each message. It stores it only after the reply has left,
so the next message could overtake a large one."""
STALE_SECONDS = 24 * 3600


class Shelf:
    """Notes in the node's context. Those too large for it go to a folder under `root`, if there is one.

    A file is encrypted under a key of its own, which stays in the context, so one that is left behind
    tells nothing. It needs no tag, since a client resumes only from the very values that it saved.
    """

    def __init__(self, context: Context, root: Path | None) -> None:
        self._state = context.state
        self._folder = root and root / str(context.series_id)

    def put(self, name: str, note: Note) -> None:
        fields: dict[str, Any] = dict(note.fields)
        if self._folder is None or sum(map(len, note.parts)) <= MOST_IN_CONTEXT:
            fields["parts"] = list(note.parts)
        else:
            fields |= {"sizes": [len(part) for part in note.parts], "file-key": secrets.token_bytes(16)}
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            with (self._folder / name).open("wb") as file:
                file.writelines(map(_cipher(fields["file-key"]).encryptor().update, note.parts))
        self._state[f"{RECORD}.{name}"] = ConfigRecord(fields)

    def fields(self, name: str) -> dict[str, Any]:
        return dict(self._state.config_records.get(f"{RECORD}.{name}", {}))

    def get(self, name: str) -> Note:
        note = Note(self.fields(name))
        if self._folder is not None and "sizes" in note.fields:
            decrypt = _cipher(note.get("file-key", bytes)).decryptor().update
            with (self._folder / name).open("rb") as file:
                note.parts = [decrypt(file.read(size)) for size in note.numbers("sizes")]
        else:
            note.parts = note.fields.get("parts", [])
        return note

    def drop(self, name: str) -> None:
        del self._state[f"{RECORD}.{name}"]
        if self._folder is not None:
            (self._folder / name).unlink(missing_ok=True)

    def clear(self) -> None:
        """Also frees the space of runs that were stopped in mid-round."""
        for name in [name for name in self._state if name.startswith(f"{RECORD}.")]:
            del self._state[name]
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            for folder in self._folder.parent.glob("*"):
                with contextlib.suppress(OSError):
                    if folder.stat().st_mtime < time.time() - STALE_SECONDS:
                        shutil.rmtree(folder)


def _cipher(key: bytes) -> Cipher[modes.CTR]:
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16)))
