"""A node's identity and settings, which only the node itself decides."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context

from ... import _native
from ..._errors import InputError
from .._common import federation as _federation
from .._common.messages import Note
from .state import Shelf

SIMULATION_ENGINE = "flwr.simulation.ray_transport.ray_actor"
EXAMPLE_COUNTS = ("num-examples", "num_examples")
"""The weight's usual name under each of Flower's interfaces."""
SWITCHES = ("hushsum-allow-repeat", "hushsum-allow-state")
PATHS = ("hushsum-federation", "hushsum-key", "hushsum-ledger")
SETTINGS = (*PATHS, "hushsum-weighted-by", "hushsum-min-cohort", *SWITCHES)


class RefusalError(Exception):
    """A reason not to answer that depends on nothing private, so the server may hear it."""


class Node:
    """What `node_config` pins, whatever the server says. Only a simulation takes the server's word."""

    def __init__(self, context: Context, simulation: bool) -> None:
        config = context.node_config
        for name, value in config.items():
            if name.lower().startswith("hushsum") and name not in SETTINGS:
                raise InputError(f"node_config has no setting {name!r}; there are {', '.join(SETTINGS)}")
            if name in SWITCHES and not isinstance(value, bool):
                raise InputError(f"{name} is true or false, without quotes")
        federation, key, ledger = (
            Path(str(config[name])).expanduser() if name in config else None for name in PATHS
        )
        self.allow_repeat, self._allow_state = (bool(config.get(name)) for name in SWITCHES)
        least = config.get("hushsum-min-cohort", 0)
        if not isinstance(least, int):
            raise InputError("hushsum-min-cohort is a whole number")
        self.least_cohort, self._weighted_by = least, config.get("hushsum-weighted-by")
        self._pins: tuple[_native.Federation, Callable[[bool], _native.Site]] | None = None
        self.folder: Path | None = None
        """Where it keeps what does not belong in its context."""
        if federation and key:
            self._pins = _federation.pinned(federation), lambda repeat: _native.Site(key, repeat, ledger)
            # Several keys may share a ledger's folder, and their files may have the same name.
            name = self._pins[1](False).public_key[:8].hex()
            self.folder = ledger / f"state-{name}" if ledger else key.with_name(f"{key.name}.state")
        elif federation or key or not (simulation or _is_simulated()):
            raise RefusalError('its node_config needs two paths, "hushsum-federation" and "hushsum-key"')
        self.shelf = Shelf(context, self.folder)

    def membership(self, note: Note, allow_repeat: bool = False) -> tuple[_native.Federation, _native.Site]:
        """Its federation and its key, if the note is from a server with the same federation."""
        if note.fields.get("fingerprint") != (self._pins[0].fingerprint if self._pins else None):
            raise RefusalError("its federation file is not the server's; compare them with `hushsum check`")
        if self._pins:
            return self._pins[0], self._pins[1](allow_repeat or self.allow_repeat)
        federation = _federation.simulated(note.get("federation", str))
        return federation, _native.simulated_site(note.get("secret", bytes))

    def check_state(self, names: list[str]) -> None:
        """No hash can cover what earlier messages left in the app's state, and they may have differed from
        node to node. A server could so make all nodes but one learn nothing."""
        if self._pins and names and not self._allow_state:
            raise InputError(
                f"the app keeps {names} in context.state, through which a server can single out one node's "
                "update; keep no state, or accept that with hushsum-allow-state = true in node_config"
            )

    def check_weight(self, key: str) -> None:
        """A server that could pick any metric would learn its total, and one that is 0 at all nodes
        but one would make the mean that node's update."""
        if self._pins and key not in ([self._weighted_by] if self._weighted_by else EXAMPLE_COUNTS):
            raise RefusalError(f"it is weighted by {key!r} only if its hushsum-weighted-by says so")


def _is_simulated() -> bool:
    """Whether Flower's simulation engine is the caller. No message or setting can make it seem so."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == SIMULATION_ENGINE for frame, _ in frames)
