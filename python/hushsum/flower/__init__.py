"""hushsum for Flower: a mod for the clients, and a strategy wrapper or a legacy workflow for the server.

    ClientApp(mods=[hushsum.flower.mod])
    hushsum.flower.Strategy(FedAdam(), federation="federation.toml")
    DefaultWorkflow(fit_workflow=hushsum.flower.Workflow(federation="federation.toml"))

`_node` runs in the ClientApp and `_server` in the ServerApp. Both import `_common`, and neither imports the
other. `_common.messages` shows what they say to each other in a round.
"""

from typing import TYPE_CHECKING

from ._node.mod import Mod, mod

if TYPE_CHECKING:
    from ._server import Strategy, Workflow

__all__ = ["Mod", "Strategy", "Workflow", "mod"]


def __getattr__(name: str) -> object:
    # A SuperNode starts a new process for each message, so it should not pay for the server's imports.
    if name in ("Strategy", "Workflow"):
        from . import _server

        return getattr(_server, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
