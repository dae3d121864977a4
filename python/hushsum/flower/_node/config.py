"""A node's own settings, from its `node_config`, and the checks that hold the server's requests to them."""

import sys
import traceback
from pathlib import Path

from flwr.app import Context

from ... import _native
from ..._errors import InputError
from ..._transport import Aggregation
from .._common.federation import parse_federation, read_federation
from .._common.messages import Pinned, Simulated, TrainRequest
from .._common.model import Model

SIMULATION_ENGINE = "flwr.simulation.ray_transport.ray_actor"
DEFAULT_WEIGHT_KEYS = ("num-examples", "num_examples")
"""Under the Message API, and under the legacy API."""
SWITCHES = ("hushsum-allow-repeat", "hushsum-allow-state")
PATHS = ("hushsum-federation", "hushsum-key", "hushsum-ledger")
SETTINGS = (*PATHS, "hushsum-weighted-by", "hushsum-min-cohort", *SWITCHES)


class RefusalError(Exception):
    """A reason to refuse a request that depends on nothing private, so the server may be told."""


class NodeConfig:
    """In a deployment it pins the federation and the key. Only a simulation takes them from the server."""

    def __init__(self, context: Context, simulation: bool) -> None:
        config = context.node_config
        for name, value in config.items():
            if name.lower().startswith("hushsum") and name not in SETTINGS:
                raise InputError(f"node_config has no setting {name!r}; there are {', '.join(SETTINGS)}")
            if name in SWITCHES and not isinstance(value, bool):
                raise InputError(f"{name} is true or false, without quotes")
        file, key, ledger = (
            Path(str(config[name])).expanduser() if name in config else None for name in PATHS
        )
        self.allow_repeat, self._allow_state = (bool(config.get(name)) for name in SWITCHES)
        min_cohort = config.get("hushsum-min-cohort", 0)
        if not isinstance(min_cohort, int):
            raise InputError("hushsum-min-cohort is a whole number")
        self._min_cohort, self._weighted_by = min_cohort, config.get("hushsum-weighted-by")
        self._key, self._ledger = key, ledger
        self._pinned: _native.Federation | None = None
        self.state_folder: Path | None = None
        if file and key:
            self._pinned = read_federation(file)
            # Several keys may share a ledger's folder, and their files may have the same name.
            name = _native.Site(key, False, ledger).public_key[:8].hex()
            self.state_folder = ledger / f"state-{name}" if ledger else key.with_name(f"{key.name}.state")
        elif file or key or not (simulation or _is_simulated()):
            raise RefusalError('its node_config needs two paths, "hushsum-federation" and "hushsum-key"')

    def membership(
        self, offered: Pinned | Simulated, allow_repeat: bool = False
    ) -> tuple[_native.Federation, _native.Site]:
        """The node's federation and its key, if it accepts the federation that the server has `offered`."""
        if self._pinned and self._key and offered == Pinned(self._pinned.fingerprint):
            return self._pinned, _native.Site(self._key, allow_repeat or self.allow_repeat, self._ledger)
        if not self._pinned and isinstance(offered, Simulated):
            return parse_federation(offered.text), _native.simulated_site(offered.secret)
        raise RefusalError("its federation file is not the server's; compare them with `hushsum check`")

    def aggregation(
        self, federation: _native.Federation, request: TrainRequest, base: Model, context: bytes
    ) -> Aggregation:
        """The aggregation that the server asks for, if its cohort and its weights are safe for this node."""
        try:
            aggregation = Aggregation(
                federation, id=request.id, base=base, context=context, cohort=request.cohort
            )
        except InputError as error:
            raise RefusalError(str(error)) from None
        if aggregation.fewest < self._min_cohort:
            raise RefusalError(
                f"a result could cover as few as {aggregation.fewest} nodes, "
                f"and its hushsum-min-cohort is {self._min_cohort}"
            )
        # A server that could weight by any metric would learn its total. With one that is 0 at all nodes but
        # one, the mean would be that node's update.
        allowed = [self._weighted_by] if self._weighted_by else DEFAULT_WEIGHT_KEYS
        if self._pinned and aggregation.server is not None and request.weight_key not in allowed:
            raise RefusalError(
                f"it is weighted by {request.weight_key!r} only if its hushsum-weighted-by says so"
            )
        return aggregation

    def check_app_state(self, names: list[str]) -> None:
        """Earlier messages may have left different state on each node, and the nodes cannot compare it. A
        server could use that to make all nodes but one learn nothing, and so read that one's update."""
        if self._pinned and names and not self._allow_state:
            raise InputError(
                f"the app keeps {names} in context.state, through which a server can single out one node's "
                "update; keep no state, or accept that with hushsum-allow-state = true in node_config"
            )


def _is_simulated() -> bool:
    """Whether Flower's simulation engine is on the call stack, which no message or setting can fake."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == SIMULATION_ENGINE for frame, _ in frames)
