"""Flower's SecAgg+: its real client mod and server workflow, at their cheapest settings."""

from math import comb

from flwr.app import Message
from flwr.client.mod import secaggplus_mod
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.server.workflow import SecAggPlusWorkflow
from memory_grid import one_round

from .track import Array

# The chances that hushsum's planner accepts of a leak, and of a failure with dropouts that it planned for.
PRIVACY, COMPLETION = 2**-40, 2**-20


def cheapest(clients: int, colluders: int, dropouts: int) -> tuple[int, int]:
    """The fewest shares, and then the lowest threshold, that colluders do not reach and survivors do.

    It holds against a curious server only, and does not ask that the survivors stay connected.
    """

    def most(marked: int, among: int, drawn: int, risk: float) -> int:
        """The most marked clients in any neighbourhood, but for that risk."""
        tail = 0.0
        for count in range(min(marked, drawn), 0, -1):
            tail += clients * comb(marked, count) * comb(among - marked, drawn - count) / comb(among, drawn)
            if tail > risk:
                return count
        return 0

    # A client keeps one share, and has as many neighbours on each side.
    for shares in [*range(3, clients, 2), clients]:
        threshold = max(2, most(colluders, clients - 1, shares - 1, PRIVACY) + 1)
        if threshold <= shares - most(dropouts, clients, shares, COMPLETION):
            return shares, threshold
    raise ValueError("no threshold separates the colluders from the survivors")


def mean(inputs: Array, dropped: int, shares: int, threshold: int) -> tuple[Array, float]:
    """The mean, and its CPU seconds. The first `dropped` clients vanish after they have shared their keys."""

    def is_lost(client: int, message: Message) -> bool:
        stage = message.content.config_records[RECORD_KEY_CONFIGS][Key.STAGE]
        return client < dropped and stage == Stage.COLLECT_MASKED_VECTORS

    workflow = SecAggPlusWorkflow(shares, threshold, max_weight=1.0, clipping_range=1.0)
    [result], seconds = one_round(workflow, secaggplus_mod, [[update] for update in inputs], is_lost=is_lost)
    return result, seconds
