"""Drives one aggregation to its end, an exchange at a time.

Time is counted in exchanges, since Flower takes seconds to deliver anything. A node that misses an
exchange is gone, and the clock then jumps to the protocol's next deadline without waiting for it. Privacy
never rests on this clock: an untrusted relay could delay any message anyway.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._errors import AggregationError, InputError
from ..._simulate import Result
from ..._transport import Aggregation, Envelope, Server
from .._common.messages import MalformedError, Note
from .._common.model import Model

Ask = Callable[[Mapping[int, Note]], dict[int, Note]]

SPARE_EXCHANGES = 32
"""How long to go on once so few parties still run that all of them may be faulty."""


class NoWeightError(AggregationError):
    """Every node of a mean had the weight 0."""


class Relay:
    """Parties are numbered by their place in the cohort. `gone` has those that stopped answering."""

    def __init__(self, aggregation: Aggregation, base: Model, ask: Ask) -> None:
        self._aggregation, self._base, self._ask = aggregation, base, ask
        self._now = 0.0
        self.gone: set[int] = set()
        self.exchanges = 1

    def run(self, first: dict[int, Note]) -> Result[Model]:
        """Goes on from the answers to the training messages."""
        self.gone = set(range(self._aggregation.parties)) - first.keys()
        if self._aggregation.server is not None:
            return self._sum(first)
        if len(first) < self._aggregation.fewest:
            # Nothing of their updates has left the nodes yet, so they can send them in the next round.
            raise self._failure({})
        return self._committees(first)

    def _sum(self, answers: dict[int, Note]) -> Result[Model]:
        server = Server(self._aggregation)
        # A sum that fails ends with dismissals, upon which the nodes forget their updates.
        while not server.done:
            open_round, outbox = server.round, server.step(self._now)
            # One party at a time, so that no more than one upload is ever held twice.
            for party in list(answers):
                inbox = [(party, message) for _, message in self._mail(party, answers.pop(party))]
                outbox += server.step(self._now, inbox)
            if server.round == open_round and server.deadline is not None:
                self._now = server.deadline
                outbox += server.step(self._now)
            inboxes = defaultdict(list)
            for party, message in outbox:
                inboxes[party].append((self._aggregation.parties, message))
            # A client only ever waits for this server, so its clock can stand still.
            gone = set(self.gone)
            answers = self._deliver(inboxes, now=0.0)
            if server.done:
                # A node answers its dismissal with an error, and is not to blame for that.
                self.gone = gone
        try:
            return server.result()
        except InputError as error:
            # All weights can be 0, or a client can push the sum beyond its dtype.
            raise (NoWeightError if "are all 0" in str(error) else AggregationError)(str(error)) from None

    def _committees(self, answers: dict[int, Note]) -> Result[Model]:
        faulty, tick = self._aggregation.faulty, self._aggregation.round_timeout / 2
        running: dict[int, float] = {}
        ended: dict[int, Note] = {}
        spare = SPARE_EXCHANGES
        while True:
            inboxes: dict[int, list[Envelope]] = defaultdict(list)
            for party, note in answers.items():
                for peer, message in self._mail(party, note):
                    inboxes[peer].append((party, message))
                if note.fields.keys() & {"done", "failure"}:
                    ended[party] = note
                    running.pop(party, None)
                else:
                    deadline = note.fields.get("deadline")
                    running[party] = deadline if isinstance(deadline, float) and deadline < 1e12 else math.inf
            if result := self._agreed(ended):
                return result
            running = {party: deadline for party, deadline in running.items() if party not in self.gone}
            spare -= len(running) <= faulty
            has_mail = inboxes.keys() & running.keys()
            self._now = max(self._now + tick, 0 if has_mail else min(running.values(), default=math.inf))
            if spare < 0 or self._now == math.inf:
                raise self._failure(ended)
            due = has_mail | {party for party, deadline in running.items() if deadline <= self._now}
            answers = self._deliver({party: inboxes[party] for party in due}, self._now)

    def _agreed(self, ended: dict[int, Note]) -> Result[Model] | None:
        """The result that more parties report than can be faulty."""
        sizes = [array.nbytes for array in self._base.values()]
        votes: Counter[tuple[Any, ...]] = Counter()
        for note in ended.values():
            tensors, counted = note.parts[-len(sizes) :], note.fields.get("counted")
            if isinstance(counted, int) and [len(tensor) for tensor in tensors] == sizes:
                votes[counted, *tensors] += 1
        for (counted, *tensors), count in votes.most_common(1):
            if count > self._aggregation.faulty:
                pairs = zip(self._base.items(), tensors, strict=True)
                value = {
                    name: np.frombuffer(data, like.dtype).reshape(like.shape) for (name, like), data in pairs
                }
                included = sorted(set(range(self._aggregation.parties)) - set(self._named(ended)))
                return Result(value, {"included": included, "weight": counted})
        return None

    def _failure(self, ended: dict[int, Note]) -> AggregationError:
        reasons = Counter(str(note.fields["failure"]) for note in ended.values() if "failure" in note.fields)
        stayed = f"{self._aggregation.parties - len(self.gone)} of {self._aggregation.parties} nodes stayed"
        why = "".join(f"; {count} of them said {reason[:300]!r}" for reason, count in reasons.most_common(1))
        return AggregationError(f"{stayed}, and they have no result{why}", self._named(ended))

    def _named(self, ended: dict[int, Note]) -> list[int]:
        """The parties that at least one honest party names."""
        lists = (note.fields["named"] for note in ended.values())
        names = Counter(party for named in lists if isinstance(named, list) for party in set(named))
        return [
            party for party in range(self._aggregation.parties) if names[party] > self._aggregation.faulty
        ]

    def _mail(self, party: int, note: Note) -> list[Envelope]:
        try:
            mail = note.mail()
            if all(len(message) <= self._aggregation.max_message_len for _, message in mail):
                return mail
        except MalformedError:
            pass
        self.gone.add(party)
        return []

    def _deliver(self, inboxes: Mapping[int, list[Envelope]], now: float) -> dict[int, Note]:
        notes = {
            party: Note.carrying(inbox, now=now) for party, inbox in inboxes.items() if party not in self.gone
        }
        answers = self._ask(notes)
        self.gone |= notes.keys() - answers.keys()
        self.exchanges += bool(notes)
        return answers
