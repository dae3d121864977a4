"""Records and logs how each round ended, and leaves the members that made one fail out of the next ones."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from .._common import log
from .membership import Membership


class Reports:
    def __init__(self, membership: Membership) -> None:
        self.entries: list[dict[str, Any]] = []
        self._membership = membership
        self._failures: Counter[bytes] = Counter()
        # Counted in entries, since the rounds' numbers begin anew with each `start`.
        self._left_out_until: dict[bytes, int] = {}

    def is_left_out(self, key: bytes) -> bool:
        return self._left_out_until.get(key, 0) > len(self.entries)

    def skip(self, number: int) -> None:
        reason = "every node has the weight 0"
        log.warning("hushsum: round %d is skipped, and the model stays as it was: %s", number, reason)
        self.entries.append({"round": number, "skipped": reason, "included": [], "weight": 0, "blamed": []})

    def fail(self, number: int, reason: str, blamed: Iterable[bytes] = ()) -> None:
        log.error("hushsum: round %d failed, and the model stays as it was: %s", number, reason)
        nodes: list[int] = []
        self.entries.append({"round": number, "error": reason, "blamed": nodes})
        for key in blamed:
            # The pause doubles each time, or one node could make every other round fail.
            rounds = 2 ** self._failures[key]
            self._left_out_until[key] = len(self.entries) + rounds
            self._failures[key] += 1
            if (node := self._membership.nodes.get(key)) is not None:
                nodes.append(node)
                log.warning("hushsum: node %d is left out through round %d", node, number + rounds)

    def raise_or_fail(self, number: int, error: Exception) -> None:
        """Raises an error of the set-up, or only fails this round if raising would lose trained ones."""
        if not any(entry.get("included") for entry in self.entries):
            raise error
        self.fail(number, str(error))
