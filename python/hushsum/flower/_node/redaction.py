"""Keeps the text of an app's exceptions on its node, since it may quote data."""

import sys

from flwr.app import Error
from flwr.common.constant import ErrorCode

APP_PROCESS = "flwr.supernode.runtime.run_clientapp"
NOT_REVIEWED = "hushsum: this node runs only the app that its site has reviewed"
FAILED = "hushsum: the app failed; its own log has the reason"


def keep_local() -> None:
    """An app's imports and its lifespan run outside all mods. A SuperNode's app process logs what they
    raise, and replies with an `Error` that quotes it, so that is where the text has to be taken out."""
    if process := sys.modules.get(APP_PROCESS):
        vars(process)["Error"] = _without_text


def _without_text(code: int, reason: str) -> Error:
    return Error(ErrorCode.INVALID_FAB, NOT_REVIEWED) if NOT_REVIEWED in reason else Error(code, FAILED)
