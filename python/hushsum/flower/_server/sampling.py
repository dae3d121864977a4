"""Gets enough nodes for a round: it waits for them to connect, and has the strategy sample them."""

import time

from flwr.app import Message
from flwr.serverapp import Grid

from ..._errors import AggregationError, InputError
from .._common import log
from .membership import Membership
from .wrapped.adapter import MIN_CONNECTED, MIN_SAMPLED, Adapter, attributes, sampling_at_least

WAIT_SECONDS = 3600.0
"""How long to wait for nodes if the run has no timeout."""
SIMULATION_SECONDS = 10.0
"""A simulation registers all its nodes at once, so after this long no more will come."""
POLL_SECONDS = 0.5


def sample(
    grid: Grid, adapter: Adapter, membership: Membership, timeout: float | None
) -> tuple[list[Message], dict[bytes, int]]:
    """The strategy's training messages, and the members among their nodes: a whole cohort, if possible."""
    strategy, needed = adapter.strategy, membership.min_cohort
    if 0 in attributes(strategy, "fraction_train"):
        return adapter.configure(), {}
    _check(grid, strategy, membership)
    available = min(_connected(grid), membership.size or membership.sturdy_cohort)
    wanted = max(needed, min(membership.sturdy_cohort, available))
    while True:
        # More nodes may come in a deployment, or if the strategy itself would wait for as many.
        may_come = membership.size or _largest(strategy, *MIN_CONNECTED) >= wanted
        _await_nodes(grid, wanted, timeout or WAIT_SECONDS, None if may_come else SIMULATION_SECONDS)
        with sampling_at_least(strategy, wanted):
            training = adapter.configure()
        if not training:
            return [], {}
        sampled = [message.metadata.dst_node_id for message in training]
        if len(sampled) < needed:
            raise InputError(
                f"a round needs at least {needed} nodes, and {type(strategy).__name__} sampled "
                f"{len(sampled)}. It does not go by {' or '.join(MIN_SAMPLED)}, "
                "so make it sample more, or lower faulty"
            )
        members = membership.members_among(sampled, grid, training[0], timeout)
        if len(members) >= needed:
            return training, members
        # Some sampled nodes are not members, so sample again with more, unless that cannot help.
        wanted = len(sampled) + needed - len(members)
        is_hopeless = not members or wanted > max(_connected(grid), membership.size)
        if is_hopeless or not attributes(strategy, *MIN_SAMPLED):
            return training, members


def _check(grid: Grid, strategy: object, membership: Membership) -> None:
    """Refuses a strategy whose numbers of nodes do not fit the federation."""
    name, needed = type(strategy).__name__, membership.min_cohort
    awaited = _largest(strategy, *MIN_SAMPLED, *MIN_CONNECTED)
    if 0 < membership.size < awaited and _connected(grid) < awaited:
        raise InputError(f"{name} waits for {awaited} nodes, and the federation has only {membership.size}")
    if 0 < (sized_for := _largest(strategy, "num_sampled_clients")) < needed:
        raise InputError(
            f"a round needs at least {needed} nodes, and {name}'s noise is sized for {sized_for}; "
            "raise its num_sampled_clients, or lower faulty"
        )


def _largest(strategy: object, *names: str) -> int:
    return int(max(attributes(strategy, *names), default=0))


def _connected(grid: Grid) -> int:
    return len(list(grid.get_node_ids()))


def _await_nodes(grid: Grid, wanted: int, timeout: float, idle_timeout: float | None) -> None:
    """`idle_timeout` limits how long the number of nodes may stay the same, once there is one."""
    started, logged = time.monotonic(), None
    while (connected := _connected(grid)) < wanted:
        if connected != logged:
            log.info("hushsum: waiting for nodes: %d are connected, and a round needs %d", connected, wanted)
            logged, changed = connected, time.monotonic()
        if connected and idle_timeout and time.monotonic() - changed > idle_timeout:
            raise InputError(f"a round needs at least {wanted} nodes, and the simulation has {connected}")
        if time.monotonic() - started > timeout:
            raise AggregationError(
                f"a round needs at least {wanted} nodes, and {connected} came in {timeout:g} s"
            )
        time.sleep(POLL_SECONDS)
