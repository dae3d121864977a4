"""hushsum for Flower: a mod for the clients, and a strategy wrapper or a legacy workflow for the server.

ClientApp(mods=[hushsum.flower.mod])
hushsum.flower.Strategy(FedAdam(), federation="federation.toml")
DefaultWorkflow(fit_workflow=hushsum.flower.Workflow(federation="federation.toml"))
"""

from typing import TYPE_CHECKING

from ._node.mod import Mod, mod

if TYPE_CHECKING:
    from ._server.strategy import Strategy
    from ._server.workflow import Workflow

__all__ = ["Mod", "Strategy", "Workflow", "mod"]


def __getattr__(name: str) -> type:
    # A SuperNode starts the client anew for each message, so it should not pay for the server's imports.
    if name == "Strategy":
        from ._server.strategy import Strategy

        return Strategy
    if name == "Workflow":
        from ._server.workflow import Workflow

        return Workflow
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
