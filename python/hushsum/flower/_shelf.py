"""What a node keeps from one message to the next."""

import shutil
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context

from ._note import Note

RECORD = "hushsum.state"
MOST_IN_CONTEXT = 16 << 20
"""A SuperNode copies the whole context twice for each message. It stores it only after the reply has left,
so the next message could overtake a large one."""


class Shelf:
    """Notes in the node's context. Those too large for it go to a private folder, if there is one."""

    def __init__(self, context: Context, folder: Path | None) -> None:
        self._state, self._folder = context.state, folder

    def put(self, name: str, note: Note) -> None:
        fields: dict[str, Any] = dict(note.fields)
        if self._folder is None or sum(map(len, note.parts)) <= MOST_IN_CONTEXT:
            fields["parts"] = list(note.parts)
        else:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with (self._folder / name).open("wb") as file:
                file.writelines(note.parts)
            fields["sizes"] = [len(part) for part in note.parts]
        self._state[f"{RECORD}.{name}"] = ConfigRecord(fields)

    def fields(self, name: str) -> dict[str, Any]:
        return dict(self._state.config_records.get(f"{RECORD}.{name}", {}))

    def get(self, name: str) -> Note:
        note = Note(self.fields(name))
        if self._folder is not None and "sizes" in note.fields:
            with (self._folder / name).open("rb") as file:
                note.parts = [file.read(size) for size in note.numbers("sizes")]
        else:
            note.parts = note.fields.get("parts", [])
        return note

    def clear(self) -> None:
        for name in [name for name in self._state if name.startswith(f"{RECORD}.")]:
            del self._state[name]
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
