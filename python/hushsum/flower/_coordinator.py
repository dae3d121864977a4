"""The server's side of a training round, under either of Flower's interfaces."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from .. import _native
from .._errors import AggregationError, InputError
from .._options import Path, Settings, words
from .._simulate import Result, plan
from .._transport import Aggregation
from ._courier import ask, read
from ._note import Note
from ._records import Model, instructions, load
from ._relay import Relay

log = logging.getLogger("flwr")

START_SECONDS = 60
"""What Flower may need, on top of the protocol, to deliver a message and start the app."""


@dataclass
class Round:
    """A round whose training messages are out."""

    number: int
    grid: Grid
    id: str
    aggregation: Aggregation
    base: Model
    nodes: list[int]
    """The node of each party."""
    messages: list[Message]


class Coordinator:
    """Knows which node is which member, and who spoiled a round. `reports` has an entry for each round."""

    def __init__(
        self, federation: Path | None, rule: str | None, timeout: float | None, settings: Settings
    ) -> None:
        if federation is not None and (rule is not None or settings):
            raise InputError("the federation file names the rule and its options, so give neither beside it")
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout {timeout} does not fit: give a positive number of seconds")
        self._pinned = None if federation is None else _native.Federation(federation)
        self._words = words(rule or "mean", settings, Settings.__optional_keys__)
        self.rule = self._pinned.rule if self._pinned else _check(rule or "mean", settings)
        self._timeout = timeout
        self._keys: dict[int, bytes] = {}
        self._failures: Counter[bytes] = Counter()
        self._left_out_until: dict[bytes, int] = {}
        self.reports: list[dict[str, Any]] = []

    def begin(
        self,
        number: int,
        grid: Grid,
        training: list[Message],
        records: tuple[str, str],
        timeout: float | None,
    ) -> Round | None:
        """Picks the cohort among the nodes that are to train. `records` names the model and the weight."""
        if not training:
            return None
        base_record, weight_key = records
        context = _same_for_all(training, base_record, weight_key)
        base = load(training[0].content.array_records[base_record])
        messages = {message.metadata.dst_node_id: message for message in training}
        self._meet(grid, messages.keys() - self._keys.keys(), training[0], timeout)

        known = {self._keys[node]: node for node in messages if node in self._keys}
        welcome = {key: node for key, node in known.items() if self._left_out_until.get(key, 0) < number}
        identifier = f"flower-round-{number}-{secrets.token_hex(16)}"
        # Leaving nodes out must not be what stops the round.
        for nodes in (welcome, known):
            try:
                federation, fields = self._federation(list(nodes))
                members = [
                    (at, nodes[key]) for at, key in enumerate(_native.member_keys(federation)) if key in nodes
                ]
                cohort = [at for at, _ in members]
                aggregation = Aggregation(
                    federation, id=identifier, base=base, context=context, cohort=cohort
                )
                break
            except InputError as error:
                refusal = error
        else:
            self._fail(number, f"{len(known)} of {len(messages)} sampled nodes can take part: {refusal}", [])
            return None

        fields |= {"id": identifier, "cohort": cohort, "base": base_record, "weight": weight_key}
        note, wrapped = Note({"kind": "train", "now": 0.0, **fields}).pack(), []
        for _, node in members:
            # Strategies share one RecordDict among their messages, so each gets a new one.
            messages[node].content = RecordDict({**messages[node].content, **note})
            wrapped.append(messages[node])
        return Round(number, grid, identifier, aggregation, base, [node for _, node in members], wrapped)

    def finish(self, started: Round, replies: Iterable[Message]) -> Result[Model] | None:
        """Runs the protocol from the replies to the training messages. A failure is logged."""
        nodes, clock = started.nodes, time.monotonic()
        parties = {node: party for party, node in enumerate(nodes)}
        timeout = self._timeout or started.aggregation.round_timeout + START_SECONDS

        def ask_parties(notes: Mapping[int, Note]) -> dict[int, Note]:
            for note in notes.values():
                note.fields |= {"kind": "step", "id": started.id}
            addressed = {nodes[party]: note for party, note in notes.items()}
            answers = ask(started.grid, addressed, started.messages[0], timeout)
            return {parties[node]: note for node, note in answers.items()}

        relay = Relay(started.aggregation, started.base, ask_parties)
        try:
            result = relay.run({parties[node]: note for node, note in read(replies, nodes).items()})
        except AggregationError as error:
            self._fail(
                started.number, str(error), [nodes[party] for party in sorted({*error.parties, *relay.gone})]
            )
            return None
        included, seconds = [nodes[party] for party in result.report["included"]], time.monotonic() - clock
        report = {"round": started.number, "included": included, "weight": result.report["weight"]}
        self.reports.append(report | {"exchanges": relay.exchanges, "seconds": seconds})
        summary = "hushsum: the %s of %d of %d nodes, in %d exchanges"
        log.info(summary, self.rule, len(included), len(nodes), relay.exchanges)
        return Result(result.value, self.reports[-1])

    def _meet(self, grid: Grid, strangers: Iterable[int], like: Message, timeout: float | None) -> None:
        """Learns each new node's key."""
        challenges = {node: f"{node}-{secrets.token_hex(16)}" for node in strangers}
        hellos = {node: Note({"kind": "hello", "challenge": text}) for node, text in challenges.items()}
        members = set(_native.member_keys(self._pinned)) if self._pinned else None
        for node, note in ask(grid, hellos, like, timeout).items():
            key = _native.identify(b"".join(note.parts), challenges[node])
            if note.fields.get("fingerprint") != (self._pinned.fingerprint if self._pinned else ""):
                why = "its federation file is not the server's; compare them with `hushsum check`"
                log.warning("hushsum: node %d is out: %s", node, why)
            elif key is None or (members is not None and key not in members):
                log.warning("hushsum: node %d is out: it does not hold a member's key", node)
            else:
                self._keys[node] = key

    def _federation(self, keys: list[bytes]) -> tuple[_native.Federation, dict[str, Any]]:
        """The pinned federation, or for a simulation a new one, with the field that tells the nodes."""
        if self._pinned:
            return self._pinned, {}
        text = _native.draft_federation(self._words, sorted(keys))
        return _native.parse_federation(text), {"federation": text}

    def _fail(self, number: int, reason: str, blamed: list[int]) -> None:
        log.error("hushsum: round %d failed, and the model stays as it was: %s", number, reason)
        self.reports.append({"round": number, "error": reason, "blamed": blamed})
        for node in blamed:
            key = self._keys[node]
            # Twice as long each time, or one node could spoil every other round.
            rounds = 2 ** self._failures[key]
            self._failures[key] += 1
            self._left_out_until[key] = number + rounds
            log.warning("hushsum: node %d is left out through round %d", node, number + rounds)


def _check(rule: str, settings: Settings) -> str:
    """Refuses settings that no number of nodes would fit, and returns the rule's usual spelling."""
    any_size: dict[str, Any] = {**settings, "faulty": None, "committees": None, "fanout": None}
    any_size |= {
        name: value for name, value in (("dropouts", 0), ("q", 0.5)) if any_size.get(name) is not None
    }
    return str(plan(rule, parties=5, dim=1, **any_size)["rule"])


def _same_for_all(training: list[Message], base_record: str, weight_key: str) -> bytes:
    """The hash of the instructions. Nodes that are told different things get no aggregate."""
    first, contexts = training[0].content[base_record], set()
    for message in training:
        contexts.add(instructions(message, base_record, weight_key))
        model = message.content.get(base_record)
        if len(contexts) > 1 or (model is not first and model != first):
            raise InputError(
                "hushsum needs the same model and configuration for all nodes of a round, since a server "
                "could otherwise single one out; keep what differs in each node's node_config"
            )
    return contexts.pop()
