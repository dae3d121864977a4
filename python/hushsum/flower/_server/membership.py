"""Which of Flower's nodes is which member of the federation."""

import logging
import secrets
from collections.abc import Iterable
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from ... import _native
from .._common import federation as _federation
from .._common.messages import Note
from .exchange import read, refusal, send

log = logging.getLogger("flwr")


class Directory:
    """`nodes` has the node that last showed each key. Without a `pinned` federation it hands out the keys,
    and makes a federation from the `words` of a rule. Such a key only signs, and opens no message.
    """

    def __init__(self, pinned: _native.Federation | None, words: list[str]) -> None:
        self._pinned, self._words = pinned, words
        self._members = set(_native.member_keys(pinned) if pinned else [])
        self.size = len(self._members)
        """The members of a pinned federation, or 0."""
        self._nonce = secrets.token_hex(16)
        self._secrets: dict[int, bytes] = {}
        self.nodes: dict[bytes, int] = {}
        self.refusals: dict[int, str | None] = {}
        """Why each node refused its last greeting, if it did."""

    def members(
        self, grid: Grid, sampled: list[int], like: Message, timeout: float | None
    ) -> dict[bytes, int]:
        """The members among the nodes, by their keys. New nodes are asked only if that decides the cohort."""
        strangers = set(sampled) - set(self.nodes.values())
        if not self._pinned:
            for node in strangers:
                self._secrets[node] = secrets.token_bytes(32)
                key = _native.simulated_site(self._secrets[node]).public_key
                self._members.add(key)
                self.nodes[key] = node
        elif not self.nodes and len(sampled) == len(self._members):
            # The cohort is everyone, so any pairing will do until the training replies give the true one.
            return dict(zip(self._members, sampled, strict=True))
        else:
            hellos = {node: Note({"kind": "hello", **self.greeting(node)}) for node in strangers}
            self.recognise(send(grid, hellos, like, timeout), strangers)
        wanted = set(sampled)
        return {key: node for key, node in self.nodes.items() if node in wanted}

    def federation(self, keys: list[bytes]) -> tuple[_native.Federation, dict[str, Any]]:
        """The pinned federation, or for a simulation a new one, with the field that tells the nodes."""
        if self._pinned:
            return self._pinned, {}
        text = _native.draft_federation(self._words, keys)
        return _federation.simulated(text), {"federation": text}

    def greeting(self, node: int) -> dict[str, Any]:
        """The fields that make a node introduce itself."""
        own = {"fingerprint": self._pinned.fingerprint} if self._pinned else {"secret": self._secrets[node]}
        return {"challenge": self._challenge(node), **own}

    def recognise(self, replies: list[Message], greeted: Iterable[int]) -> dict[bytes, tuple[int, Note]]:
        """The node that holds each member's key, with its answer to the greeting."""
        self.refusals |= {reply.metadata.src_node_id: refusal(reply) for reply in replies}
        holders, notes = {}, read(replies, greeted)
        for node, note in notes.items():
            introduction = note.fields.get("introduction")
            key = (
                _native.identify(introduction, self._challenge(node))
                if isinstance(introduction, bytes)
                else None
            )
            if key is None or key not in self._members:
                log.warning("hushsum: node %d is out: it does not hold a member's key", node)
            else:
                holders[key] = node
        # A SuperNode that restarts gets a new number. A node stands for one member only.
        shown = set(holders.values())
        self.nodes = {key: node for key, node in self.nodes.items() if node not in shown} | holders
        return {key: (node, notes[node]) for key, node in holders.items()}

    def _challenge(self, node: int) -> str:
        return f"{node}-{self._nonce}"
