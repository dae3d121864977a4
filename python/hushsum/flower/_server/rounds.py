"""The server's side of a training round, under either of Flower's interfaces."""

import logging
import math
import secrets
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

from ... import _native
from ..._errors import AggregationError, InputError
from ..._options import Path, Settings, words
from ..._simulate import Result, plan
from ..._transport import Aggregation
from .._common import federation as _federation
from .._common.messages import TOLD, Note
from .._common.model import Model, load, store
from . import sampling as _cohort
from .exchange import read, send
from .membership import Directory
from .relay import NoWeightError, Relay
from .wrapped import introspection as _wrapped
from .wrapped.dry_run import Trials
from .wrapped.dtypes import Casts, widened
from .wrapped.introspection import Reply, Wrapped

log = logging.getLogger("flwr")

START_SECONDS = 60
"""What Flower may need, on top of the protocol, to deliver a message and start the app."""
SLOWEST_LINK = 1e6
"""In bits a second. Flower does not show how far an upload has got, so an exchange allows for this one."""
MOST_SIMULATED = 1 << 14


@dataclass
class Round:
    """A round whose training messages are out."""

    number: int
    grid: Grid
    wrapped: Wrapped
    id: str
    aggregation: Callable[..., Aggregation]
    """Takes the `context`, which only the nodes know."""
    base: Model
    keys: list[bytes]
    """The key of each party."""
    least: int
    """The fewest nodes that the strategy accepts."""
    messages: list[Message]


class Coordinator:
    """Runs the rounds, and knows who spoiled one. `reports` has an entry for each round."""

    def __init__(
        self, federation: Path | None, rule: str | None, timeout: float | None, settings: Settings
    ) -> None:
        if federation is not None and (rule is not None or settings):
            raise InputError("the federation file names the rule and its options, so give neither beside it")
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout {timeout} does not fit: give a positive number of seconds")
        pinned = None if federation is None else _federation.pinned(federation)
        self._directory = Directory(pinned, words(rule or "mean", settings, Settings.__optional_keys__))
        self.rule = pinned.rule if pinned else _check(rule or "mean", settings)
        self._smallest = _smallest_cohort(pinned, self._directory.size, self.rule, settings)
        self._timeout = timeout
        self._trials, self._casts = Trials(is_weighted=self.rule in ("sum", "mean")), Casts()
        self._failures: Counter[bytes] = Counter()
        # A length of `reports`, since the rounds' numbers begin anew with each `start`.
        self._left_out_until: dict[bytes, int] = {}
        self.reports: list[dict[str, Any]] = []

    def begin(
        self, number: int, grid: Grid, wrapped: Wrapped, model: ArrayRecord, timeout: float | None
    ) -> Round | None:
        """Has the strategy configure a round on this global model, and picks the cohort among its nodes."""
        # A model that no rule takes will not do in any round, so nobody should wait for nodes first.
        plan("mean", parties=5, like=load(model))
        try:
            training, known = _cohort.sample(grid, wrapped, self._directory, self._smallest, timeout)
        except (InputError, AggregationError) as error:
            self._give_up(number, error)
            return None
        if not training:
            return None
        if any(message.content != training[0].content for message in training):
            raise InputError(
                "hushsum needs the same model and configuration for all nodes of a round, since a server "
                "could otherwise single one out; keep what differs in each node's node_config"
            )
        base_record, weight_key = wrapped.records(training[0])
        base = load(training[0].content.array_records[base_record])
        messages = {message.metadata.dst_node_id: message for message in training}
        self._trials.check(wrapped, number, base, list(messages))
        if refusal := self._refusal_of_all(messages):
            self._give_up(number, refusal)
            return None
        welcome = {
            key: node for key, node in known.items() if self._left_out_until.get(key, 0) <= len(self.reports)
        }
        identifier = f"flower-round-{number}-{secrets.token_hex(16)}"
        least = math.ceil(_wrapped.least_share(wrapped.strategy) * len(messages) - 1e-9)
        if len(known) < (needed := max(least, self._smallest)):
            why = f"{len(known)} of {len(messages)} sampled nodes can take part, and the round needs {needed}"
            self._fail(number, why, [])
            return None
        # Leaving nodes out must not be what stops the round.
        nodes = welcome if len(welcome) >= needed else known
        try:
            federation, fields = self._directory.federation(list(nodes))
            members = {at: key for at, key in enumerate(_native.member_keys(federation)) if key in nodes}
            aggregation = partial(Aggregation, federation, id=identifier, base=base, cohort=list(members))
            aggregation()
        except InputError as error:
            self._give_up(number, error)
            return None

        fields |= {"kind": "train", "now": 0.0, "id": identifier, "cohort": list(members)}
        fields |= {"base": base_record, "weight": weight_key}
        told = {TOLD + name: record for name, record in training[0].content.items()}
        for node in nodes.values():
            # Strategies share one RecordDict among their messages, so each gets a new one.
            note = Note(fields | self._directory.greeting(node))
            messages[node].content = RecordDict({**told, **note.pack()})
        sent = [messages[node] for node in nodes.values()]
        return Round(
            number, grid, wrapped, identifier, aggregation, base, list(members.values()), least, sent
        )

    def finish(self, started: Round, replies: Iterable[Message]) -> tuple[ArrayRecord | None, Any]:
        """The strategy's next model and its metrics, from the replies to the training messages."""
        result, strategy = self._aggregate(started, list(replies)), started.wrapped.strategy
        if result is None:
            return None, None
        included, weight = result.report["included"], result.report["weight"]
        reply = Reply(started.messages[0].metadata.dst_node_id, store(widened(result.value)), weight, {})
        with _wrapped.one_reply(strategy, len(included)):
            arrays, metrics = started.wrapped.aggregate(started.number, [reply])
        if arrays is None:
            return None, metrics
        model = self._casts.narrowed(
            load(arrays),
            started.base,
            result.value,
            weight,
            is_deterministic=_wrapped.is_deterministic(strategy),
            is_noisy=_wrapped.adds_noise(strategy),
        )
        return store(model), metrics

    def _aggregate(self, started: Round, replies: list[Message]) -> Result[Model] | None:
        """Runs the protocol. A failure is logged."""
        clock, keys = time.monotonic(), started.keys
        asked = [message.metadata.dst_node_id for message in started.messages]
        holders = self._directory.recognise(replies, asked)
        if refusal := self._refusal_of_all(asked):
            self._give_up(started.number, refusal)
            return None
        nodes = {party: holders[key][0] for party, key in enumerate(keys) if key in holders}
        first = {party: holders[keys[party]][1] for party in nodes}
        aggregation = started.aggregation(context=_usual_context(first.values()))
        timeout = self._timeout or _exchange_timeout(aggregation, started.base)

        def ask_parties(notes: Mapping[int, Note]) -> dict[int, Note]:
            for note in notes.values():
                note.fields |= {"kind": "step", "id": started.id}
            addressed = {nodes[party]: note for party, note in notes.items()}
            answers = read(send(started.grid, addressed, started.messages[0], timeout), addressed)
            return {party: answers[nodes[party]] for party in notes if nodes[party] in answers}

        relay = Relay(aggregation, started.base, ask_parties)
        try:
            result = relay.run(first)
        except NoWeightError:
            self._skip(started.number)
            return None
        except AggregationError as error:
            blamed = [keys[party] for party in sorted({*error.parties, *relay.gone})]
            self._fail(started.number, str(error), blamed)
            return None
        if result.report["weight"] == 0:
            self._skip(started.number)
            return None
        included = [nodes[party] for party in result.report["included"] if party in nodes]
        if len(included) < started.least:
            why = f"{len(included)} nodes are in the {self.rule}, and the strategy wants {started.least}"
            self._fail(started.number, why, [])
            return None
        report = {"round": started.number, "included": included, "weight": result.report["weight"]}
        self.reports.append(report | {"exchanges": relay.exchanges, "seconds": time.monotonic() - clock})
        summary = "hushsum: the %s of %d of %d nodes, in %d exchanges"
        log.info(summary, self.rule, len(included), len(keys), relay.exchanges)
        return Result(result.value, self.reports[-1])

    def _refusal_of_all(self, nodes: Iterable[int]) -> InputError | None:
        reasons = [self._directory.refusals.pop(node, None) for node in nodes]
        return InputError(f"every sampled node refuses: {reasons[0]!r:.300}") if all(reasons) else None

    def _give_up(self, number: int, error: Exception) -> None:
        """Raises a fault of the set-up, unless that would lose the rounds that have been trained."""
        if not any(report.get("included") for report in self.reports):
            raise error
        self._fail(number, str(error), [])

    def _skip(self, number: int) -> None:
        reason = "every node has the weight 0"
        log.warning("hushsum: round %d is skipped, and the model stays as it was: %s", number, reason)
        self.reports.append({"round": number, "skipped": reason, "included": [], "weight": 0, "blamed": []})

    def _fail(self, number: int, reason: str, blamed: list[bytes]) -> None:
        log.error("hushsum: round %d failed, and the model stays as it was: %s", number, reason)
        nodes = {key: self._directory.nodes[key] for key in blamed if key in self._directory.nodes}
        self.reports.append({"round": number, "error": reason, "blamed": list(nodes.values())})
        for key in blamed:
            # Twice as long each time, or one node could spoil every other round.
            rounds = 2 ** self._failures[key]
            self._left_out_until[key] = len(self.reports) + rounds
            self._failures[key] += 1
            if key in nodes:
                log.warning("hushsum: node %d is left out through round %d", nodes[key], number + rounds)


def _check(rule: str, settings: Settings) -> str:
    """Refuses settings that no number of nodes would fit, and returns the rule's usual spelling."""
    any_size: dict[str, Any] = {**settings, "faulty": None, "committees": None, "fanout": None}
    any_size |= {
        name: value for name, value in (("dropouts", 0), ("q", 0.5)) if any_size.get(name) is not None
    }
    return str(plan(rule, parties=5, dim=1, **any_size)["rule"])


def _smallest_cohort(pinned: _native.Federation | None, members: int, rule: str, settings: Settings) -> int:
    if pinned is None:
        return _cohort.smallest(lambda nodes: plan(rule, parties=nodes, dim=1, **settings), MOST_SIMULATED)
    like = np.zeros(1, np.float32)
    return _cohort.smallest(
        lambda nodes: Aggregation(pinned, id="any", like=like, cohort=range(nodes)), members
    )


def _exchange_timeout(aggregation: Aggregation, base: Model) -> float:
    # A committee's last replies also hold the result.
    carried = aggregation._job.traffic + sum(array.nbytes for array in base.values())
    return aggregation.round_timeout + START_SECONDS + 8 * carried / SLOWEST_LINK


def _usual_context(notes: Iterable[Note]) -> bytes:
    """What most nodes were told. It covers their `run_config`, which a strategy never sees."""
    contexts = [context for note in notes if isinstance(context := note.fields.get("context"), bytes)]
    return statistics.mode(contexts or [b""])
