"""The federation on the server: its rule, its members, and which Flower node each member is.

A member is a public key. Flower numbers its nodes at random, and anew when one restarts, so a node signs a
challenge to show which member it is. A simulation has no federation file: there the server makes up a key for
each node, and a federation for each round. Such a key only signs, so the server can decrypt nothing with it.
"""

import bisect
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Message
from flwr.serverapp import Grid

from ... import _native
from ..._errors import InputError
from ..._options import Path, Settings, keywords
from ..._simulate import plan
from ..._transport import Aggregation
from .._common import log
from .._common.federation import parse_federation, read_federation
from .._common.messages import IdentifyReply, IdentifyRequest, Pinned, Simulated, TrainReply
from . import exchange

MAX_SIMULATED_NODES = 1 << 14


class Membership:
    def __init__(self, file: Path | None, rule: str, settings: Settings) -> None:
        self._pinned = None if file is None else read_federation(file)
        self._settings, self._keywords = settings, keywords(rule, settings, Settings.__optional_keys__)
        self._keys = set(_native.member_keys(self._pinned) if self._pinned else [])
        self._nonce = secrets.token_hex(16)
        self._simulated_secrets: dict[int, bytes] = {}
        self._refusals: dict[int, str | None] = {}
        self.rule = self._pinned.rule if self._pinned else _checked_rule(rule, settings)
        self.size = len(self._keys)
        """The number of members in the federation file, or 0 in a simulation."""
        self.min_cohort = self._find_min_cohort()
        self.sturdy_cohort = self._find_sturdy_cohort()
        """The fewest nodes with which `faulty` of them cannot stop a round."""
        self.nodes: dict[bytes, int] = {}
        """The node that last signed with each member's key."""

    def members_among(
        self, sampled: list[int], grid: Grid, like: Message, timeout: float | None
    ) -> dict[bytes, int]:
        """The sampled nodes that are members, by their keys. That may take an exchange with the new ones."""
        unknown = set(sampled) - set(self.nodes.values())
        if not self._pinned:
            for node in unknown:
                self._simulated_secrets[node] = secret = secrets.token_bytes(32)
                key = _native.simulated_site(secret).public_key
                self._keys.add(key)
                self.nodes[key] = node
        elif not self.nodes and len(sampled) == self.size:
            # The cohort is everyone, so any pairing will do until the training replies give the true one.
            return dict(zip(self._keys, sampled, strict=True))
        else:
            pinned = Pinned(self._pinned.fingerprint)
            requests = {node: IdentifyRequest(pinned, self.challenge(node)) for node in unknown}
            self.identify(IdentifyReply, exchange.send(grid, like, timeout, requests), unknown)
        wanted = set(sampled)
        return {key: node for key, node in self.nodes.items() if node in wanted}

    def federation(self, nodes: dict[bytes, int]) -> tuple[_native.Federation, dict[int, Pinned | Simulated]]:
        """The federation for a round with these nodes, and what each node is told of it."""
        if self._pinned:
            return self._pinned, dict.fromkeys(nodes.values(), Pinned(self._pinned.fingerprint))
        text = _native.draft_federation(self._keywords, list(nodes))
        return parse_federation(text), {
            n: Simulated(text, self._simulated_secrets[n]) for n in nodes.values()
        }

    def challenge(self, node: int) -> str:
        return f"{node}-{self._nonce}"

    def identify(
        self, expected: type[IdentifyReply | TrainReply], replies: list[Message], asked: Iterable[int]
    ) -> dict[bytes, Any]:
        """Checks the signatures in the replies, updates `nodes`, and returns each member's decoded reply."""
        self._refusals |= {reply.metadata.src_node_id: exchange.refusal(reply) for reply in replies}
        signers, decoded = {}, exchange.decode(expected, replies, asked)
        for node, reply in decoded.items():
            key = _native.identify(reply.introduction, self.challenge(node))
            if key is not None and key in self._keys:
                signers[key] = node
            else:
                log.warning("hushsum: node %d is out: it does not hold a member's key", node)
        # A node stands for one member only, so its earlier key is forgotten.
        identified = set(signers.values())
        self.nodes = {key: node for key, node in self.nodes.items() if node not in identified} | signers
        return {key: decoded[node] for key, node in signers.items()}

    def refusal_of_all(self, nodes: Iterable[int]) -> InputError | None:
        """The error to give if all these nodes refused their last request, so that the set-up is at fault."""
        reasons = [self._refusals.pop(node, None) for node in nodes]
        return InputError(f"every sampled node refuses: {reasons[0]!r:.300}") if all(reasons) else None

    def _find_min_cohort(self) -> int:
        """The fewest nodes that the rule accepts with these settings, by doubling and then bisecting."""

        def refusal(nodes: int) -> InputError | None:
            try:
                if self._pinned:
                    Aggregation(self._pinned, id="any", like=np.zeros(1, np.float32), cohort=range(nodes))
                else:
                    plan(self.rule, parties=nodes, dim=1, **self._settings)
            except InputError as error:
                return error
            return None

        enough, most = 2, self.size or MAX_SIMULATED_NODES
        while error := refusal(enough):
            if enough >= most:
                raise error
            enough = min(2 * enough, most)
        return bisect.bisect_left(range(enough), True, lo=enough // 2 + 1, key=lambda n: not refusal(n))

    def _find_sturdy_cohort(self) -> int:
        """Only a search that hides its counts needs more than the smallest cohort for that."""
        if self._pinned:
            smallest = Aggregation(self._pinned, id="any", like=np.zeros(1), cohort=range(self.min_cohort))
            faulty, hides = smallest.faulty, smallest._job.fewest_present > smallest.fewest
        else:
            found = plan(self.rule, parties=self.min_cohort, dim=1, **self._settings)["plan"]
            faulty, hides = found.get("faulty", 0), found.get("reveal") == "result"
        return max(self.min_cohort, 4 * faulty + 1 if hides else 0)


def _checked_rule(rule: str, settings: Settings) -> str:
    """Refuses settings that no number of nodes would fit, and returns the rule's usual spelling."""
    any_size: dict[str, Any] = {**settings, "faulty": None, "committees": None, "fanout": None}
    any_size |= {
        name: value for name, value in (("dropouts", 0), ("q", 0.5)) if any_size.get(name) is not None
    }
    return str(plan(rule, parties=5, dim=1, **any_size)["rule"])
