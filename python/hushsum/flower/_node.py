"""A node's identity and settings, which only the node itself decides."""

import secrets
import sys
import traceback
from pathlib import Path

from flwr.app import ConfigRecord, Context

from .. import _native
from .._errors import InputError
from ._note import Note
from ._shelf import Shelf

SIMULATION_ENGINE = "flwr.simulation.ray_transport.ray_actor"
SIMULATED_KEY = "hushsum.simulated-key"


class RefusalError(Exception):
    """A reason not to answer that depends on nothing private, so the server may hear it."""


class Node:
    """What `node_config` pins, or in a simulation a key that the node makes for itself."""

    def __init__(self, context: Context, simulation: bool) -> None:
        config = context.node_config
        paths = config.get("hushsum-federation"), config.get("hushsum-key")
        allow_repeat, least = config.get("hushsum-allow-repeat", False), config.get("hushsum-min-cohort", 0)
        if not isinstance(allow_repeat, bool) or not isinstance(least, int):
            raise InputError(
                "hushsum-allow-repeat is true or false, and hushsum-min-cohort is a whole number"
            )
        self.least_cohort = least
        self.pinned: _native.Federation | None = None
        if None not in paths:
            federation, key = (Path(str(path)).expanduser() for path in paths)
            self.pinned, self.site = _native.Federation(federation), _native.Site(key, allow_repeat)
            self.shelf = Shelf(context, key.with_name(f"{key.name}.state-{context.run_id}"))
        elif paths == (None, None) and (simulation or _is_simulated()):
            if SIMULATED_KEY not in context.state:
                context.state[SIMULATED_KEY] = ConfigRecord({"secret": secrets.token_bytes(32)})
            secret = Note(dict(context.state.config_records[SIMULATED_KEY])).get("secret", bytes)
            self.site, self.shelf = _native.simulated_site(secret), Shelf(context, None)
        else:
            raise RefusalError('its node_config needs two paths, "hushsum-federation" and "hushsum-key"')

    def federation(self, note: Note) -> _native.Federation:
        """Its own file, whatever the server says. Only a simulation takes the server's."""
        return self.pinned or _native.parse_federation(note.get("federation", str))


def _is_simulated() -> bool:
    """Whether Flower's simulation engine is the caller. No message or setting can make it seem so."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == SIMULATION_ENGINE for frame, _ in frames)
