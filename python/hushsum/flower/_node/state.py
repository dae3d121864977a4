"""What a node saves between the messages of a round, and where. All of it is deleted when the round ends."""

import contextlib
import io
import secrets
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from flwr.app import ConfigRecord, Context

from .._common import codec
from .._common.messages import TrainRequest
from .._common.model import Model

T = TypeVar("T")

RECORD_PREFIX = "hushsum.state."
MAX_BYTES_IN_CONTEXT = 4 << 20
"""A SuperNode copies the whole context twice for each message. It also stores it only after the reply has
left, so the next message could arrive before a large context is stored."""
STALE_SECONDS = 24 * 3600


@dataclass(frozen=True, repr=False)
class SavedRound:
    request: TrainRequest
    context: bytes


@dataclass(frozen=True, repr=False)
class _SavedModel:
    names: list[str]
    tensors: list[bytes]
    """Each in the `.npy` format."""

    @classmethod
    def of(cls, model: Model) -> Self:
        files = {name: io.BytesIO() for name in model}
        for name, file in files.items():
            np.save(file, model[name])
        return cls(list(files), [file.getvalue() for file in files.values()])

    def model(self) -> Model:
        return {name: np.load(io.BytesIO(data)) for name, data in zip(self.names, self.tensors, strict=True)}


class SavedBase(_SavedModel):
    """The global model."""


class SavedUpdate(_SavedModel):
    """The trained model, for as long as the protocol needs it."""


@dataclass(frozen=True, repr=False)
class SavedClient:
    state: list[bytes]
    """The bytes from `Client.suspend`, in a list so that they go in the payload."""


class StateStore:
    """Holds one value of each type in the node's context. Large payloads go to files under `root`, if given.

    Each file is encrypted under a new key that stays in the context, so a file that is left behind reveals
    nothing. It needs no authentication tag, since `Client.resume` refuses any values but those it saved.
    """

    def __init__(self, context: Context, root: Path | None) -> None:
        self._state = context.state
        self._folder = root and root / str(context.series_id)

    def __contains__(self, kind: type) -> bool:
        return RECORD_PREFIX + kind.__name__ in self._state

    def save(self, *values: object) -> None:
        for value in values:
            name, (header, payload) = type(value).__name__, codec.encode(value)
            if self._folder is None or sum(map(len, payload)) <= MAX_BYTES_IN_CONTEXT:
                header["payload"] = payload
            else:
                header["file-key"] = key = secrets.token_bytes(16)
                self._folder.parent.mkdir(mode=0o700, exist_ok=True)
                self._folder.mkdir(exist_ok=True)
                with (self._folder / name).open("wb") as file:
                    file.writelines(map(_cipher(key).encryptor().update, payload))
            self._state[RECORD_PREFIX + name] = ConfigRecord(header)

    def load(self, kind: type[T]) -> T:
        header: dict[str, Any] = dict(self._state.config_records[RECORD_PREFIX + kind.__name__])
        if self._folder is None or "payload" in header:
            parts = iter(header["payload"])
            return cast(T, codec.decode(kind, header, lambda _: next(parts)))
        decrypt = _cipher(header["file-key"]).decryptor().update
        with (self._folder / kind.__name__).open("rb") as file:
            return cast(T, codec.decode(kind, header, lambda length: decrypt(file.read(length))))

    def delete(self, kind: type) -> None:
        self._state.pop(RECORD_PREFIX + kind.__name__, None)
        if self._folder is not None:
            (self._folder / kind.__name__).unlink(missing_ok=True)

    def clear(self) -> None:
        """Deletes this run's state, and the stale files of runs that were stopped in mid-round."""
        for name in [name for name in self._state if name.startswith(RECORD_PREFIX)]:
            del self._state[name]
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)
            for folder in self._folder.parent.glob("*"):
                with contextlib.suppress(OSError):
                    if folder.stat().st_mtime < time.time() - STALE_SECONDS:
                        shutil.rmtree(folder)

    @contextlib.contextmanager
    def cleared_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.clear()
            raise


def _cipher(key: bytes) -> Cipher[modes.CTR]:
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16)))
