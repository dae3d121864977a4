"""Lets a node send an update again if its round failed before anyone could learn anything from it.

The ledger refuses an update that it has recorded, so deterministic training would never get past one failed
round. But nothing is revealed by the message with which an update is recorded: a sum is unmasked, and a
committee counts, only after enough nodes have sent the next one. Between those two messages the node keeps an
empty marker file. While the marker exists, the same update may be sent again.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from ... import _native
from ..._errors import InputError
from .config import NodeConfig
from .state import StateStore
from .training import sha256


@dataclass(frozen=True, repr=False)
class SavedRetry:
    is_allowed: bool
    """Whether the ledger should accept the update even if it has recorded it before."""
    marker: str | None = None
    is_recorded: bool = False


def begin(config: NodeConfig, site: _native.Site, tensors: list[bytes], weight: int | None) -> SavedRetry:
    """Looks for the marker of an update. `tensors` are those of the global model, and then of the update."""
    if weight == 0:
        # It adds only zeros to a sum, however often it is sent.
        return SavedRetry(is_allowed=True)
    if not config.state_folder or config.allow_repeat:
        return SavedRetry(is_allowed=False)
    # The hash is signed, so that the file's name means nothing to someone without the key.
    signature = _native.sign_retry(site, sha256(b"".join(map(sha256, tensors))))
    marker = config.state_folder / f"retry-{sha256(signature).hex()}"
    return SavedRetry(marker.exists(), str(marker))


def is_allowed(store: StateStore) -> bool:
    return store.load(SavedRetry).is_allowed


def before_sending(store: StateStore) -> None:
    """Call it before each reply with messages, once the ledger has recorded the update."""
    saved = store.load(SavedRetry)
    if saved.marker is None:
        return
    marker = Path(saved.marker)
    if not saved.is_recorded:
        if not saved.is_allowed:
            marker.parent.mkdir(mode=0o700, exist_ok=True)
            marker.touch()
        store.save(replace(saved, is_recorded=True))
        return
    try:
        # If two runs have the same update, only one of them can remove the marker.
        marker.unlink()
    except FileNotFoundError:
        raise InputError("this update has gone on in another aggregation") from None
    store.save(replace(saved, marker=None))
