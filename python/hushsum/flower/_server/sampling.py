"""Gets enough nodes for a round: it waits for them, and has the strategy sample them."""

import bisect
import logging
import time
from collections.abc import Callable

from flwr.app import Message
from flwr.serverapp import Grid

from ..._errors import AggregationError, InputError
from .membership import Directory
from .wrapped import introspection as _wrapped
from .wrapped.introspection import Wrapped

log = logging.getLogger("flwr")

WAIT_SECONDS = 3600.0
"""How long to wait for nodes if the run has no timeout."""
SIMULATION_SECONDS = 10.0
"""A simulation registers all its nodes at once, so after this long no more will come."""
POLL_SECONDS = 0.5


def smallest(plan: Callable[[int], object], most: int) -> int:
    """The fewest nodes, up to `most`, for which `plan` does not raise an `InputError`."""

    def fits(nodes: int) -> bool:
        try:
            plan(nodes)
        except InputError:
            return False
        return True

    enough = 2
    while enough < most and not fits(enough):
        enough = min(2 * enough, most)
    plan(enough)
    return bisect.bisect_left(range(enough), True, lo=enough // 2 + 1, key=fits)


def sample(
    grid: Grid, wrapped: Wrapped, directory: Directory, least: int, timeout: float | None
) -> tuple[list[Message], dict[bytes, int]]:
    """The strategy's training messages, and the members among their nodes: `least` or more, if possible."""
    strategy, wanted = wrapped.strategy, least
    if 0 in _wrapped.settings(strategy, "fraction_train"):
        return wrapped.configure(), {}
    _check(grid, strategy, directory, least)
    while True:
        # A strategy that waits for as many nodes knows that they will come.
        will_come = directory.size or _most(strategy, *_wrapped.LEAST_CONNECTED) >= wanted
        _await_nodes(grid, wanted, timeout or WAIT_SECONDS, None if will_come else SIMULATION_SECONDS)
        with _wrapped.sampling_at_least(strategy, wanted):
            training = wrapped.configure()
        if not training:
            return [], {}
        sampled = [message.metadata.dst_node_id for message in training]
        if len(sampled) < least:
            raise InputError(
                f"a round needs at least {least} nodes, and {type(strategy).__name__} sampled "
                f"{len(sampled)}. It does not go by {' or '.join(_wrapped.LEAST_SAMPLED)}, "
                "so make it sample more, or lower faulty"
            )
        members = directory.members(grid, sampled, training[0], timeout)
        if len(members) >= least:
            return training, members
        # Some nodes hold no member's key, so others must make up for them, if there are or may be others.
        wanted = len(sampled) + least - len(members)
        is_hopeless = not members or wanted > max(len(list(grid.get_node_ids())), directory.size)
        if is_hopeless or not _wrapped.settings(strategy, *_wrapped.LEAST_SAMPLED):
            return training, members


def _check(grid: Grid, strategy: object, directory: Directory, least: int) -> None:
    """Refuses numbers of nodes that cannot be met."""
    name = type(strategy).__name__
    awaited = _most(strategy, *_wrapped.LEAST_SAMPLED, *_wrapped.LEAST_CONNECTED)
    if 0 < directory.size < awaited and len(list(grid.get_node_ids())) < awaited:
        raise InputError(f"{name} waits for {awaited} nodes, and the federation has only {directory.size}")
    if 0 < (sized_for := _most(strategy, "num_sampled_clients")) < least:
        raise InputError(
            f"a round needs at least {least} nodes, and {name}'s noise is sized for {sized_for}; "
            "raise its num_sampled_clients, or lower faulty"
        )


def _most(strategy: object, *names: str) -> int:
    return int(max(_wrapped.settings(strategy, *names), default=0))


def _await_nodes(grid: Grid, wanted: int, patience: float, after_the_first: float | None) -> None:
    started, said = time.monotonic(), None
    while (connected := len(list(grid.get_node_ids()))) < wanted:
        if connected != said:
            log.info("hushsum: waiting for nodes: %d are connected, and a round needs %d", connected, wanted)
            said, changed = connected, time.monotonic()
        if connected and after_the_first and time.monotonic() - changed > after_the_first:
            raise InputError(f"a round needs at least {wanted} nodes, and the simulation has {connected}")
        if time.monotonic() - started > patience:
            raise AggregationError(
                f"a round needs at least {wanted} nodes, and {connected} came in {patience:g} s"
            )
        time.sleep(POLL_SECONDS)
