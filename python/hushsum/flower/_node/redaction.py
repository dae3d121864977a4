"""Keeps the text of exceptions that no mod can catch from reaching the server, since it may quote data.

Flower imports the app, and runs its lifespan, outside all mods. If either raises, the app's process logs the
exception and replies with an `Error` that quotes it. So this replaces the `Error` that the process uses.
"""

import sys

from flwr.app import Error
from flwr.common.constant import ErrorCode

APP_PROCESS = "flwr.supernode.runtime.run_clientapp"
NOT_REVIEWED = "hushsum: this node runs only the app that its site has reviewed"
FAILED = "hushsum: the app failed; its own log has the reason"


def install() -> None:
    if process := sys.modules.get(APP_PROCESS):
        vars(process)["Error"] = _redacted


def _redacted(code: int, reason: str) -> Error:
    return Error(ErrorCode.INVALID_FAB, NOT_REVIEWED) if NOT_REVIEWED in reason else Error(code, FAILED)
