"""Runs the server's side of the protocol over Flower's messages. `_node.party` is the other side.

For a sum or mean it runs the protocol's server. For a committee rule it only passes the nodes' messages on.

The protocol's clock is virtual, as Flower takes seconds to deliver anything. A node that misses an exchange
has dropped out, and the clock then jumps to the protocol's next deadline. Privacy does not depend on this
clock, since an untrusted relay could delay any message anyway.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from flwr.app import Message

from ..._errors import AggregationError, InputError
from ..._simulate import Result
from ..._transport import Aggregation, Envelope, Server
from .._common.messages import Failed, Finished, Running, StepReply, StepRequest
from .._common.model import Model
from . import exchange

START_SECONDS = 60
"""What Flower may need, on top of the protocol's own time, to deliver a message and start the app."""
SLOWEST_LINK = 1e6
"""In bits a second. Flower does not show an upload's progress, so the timeout allows for a link this slow."""
SPARE_EXCHANGES = 32
"""How long to go on once so few parties are running that all of them may be cheaters who stall."""


class NoWeightError(Exception):
    """Every node had the weight 0."""


def default_timeout(aggregation: Aggregation, base: Model) -> float:
    """The seconds that an exchange waits for a reply. A committee's last replies also hold the result."""
    size = aggregation._job.traffic + sum(array.nbytes for array in base.values())
    return aggregation.round_timeout + START_SECONDS + 8 * size / SLOWEST_LINK


class Relay:
    """One aggregation. `nodes` has the node of each party that has trained, and `send` reaches them."""

    def __init__(
        self,
        aggregation: Aggregation,
        id: str,
        base: Model,
        nodes: dict[int, int],
        send: Callable[[Mapping[int, StepRequest]], list[Message]],
    ) -> None:
        self._aggregation, self._id, self._base, self._nodes, self._send = aggregation, id, base, nodes, send
        self.dropped = set(range(aggregation.parties)) - nodes.keys()
        self.exchanges = 1

    def run(self, replies: dict[int, StepReply]) -> Result[Model]:
        """Goes on from the first step, which each party took when it trained."""
        if self._aggregation.server is not None:
            return self._run_sum(replies)
        if len(replies) < self._aggregation._job.fewest_present:
            # Stopping now lets the nodes send the same updates in the next round; see `_node.retry`.
            raise self._failure({})
        return self._run_committees(replies)

    def _run_sum(self, replies: dict[int, StepReply]) -> Result[Model]:
        server, now = Server(self._aggregation), 0.0
        while not server.done:
            open_round, outbox = server.round, server.step(now)
            # One party at a time, so that no more than one upload is ever held twice.
            for party in list(replies):
                inbox = [(party, message) for _, message in self._outbox(party, replies.pop(party))]
                outbox += server.step(now, inbox)
            if server.round == open_round and server.deadline is not None:
                now = server.deadline
                outbox += server.step(now)
            inboxes = defaultdict(list)
            for party, message in outbox:
                inboxes[party].append((self._aggregation.parties, message))
            dropped_before = set(self.dropped)
            # A client only ever waits for this server, so its clock can stand still.
            replies = self._exchange(inboxes, now=0.0)
            if server.done:
                # The last messages of a failed sum make the nodes delete their updates. They reply with an
                # error, and are not to blame for that.
                self.dropped = dropped_before
        try:
            return server.result()
        except InputError as error:
            # All weights can be 0, or a client can push the sum beyond its dtype.
            raise (NoWeightError if error.code == "no-weight" else AggregationError)(str(error)) from None

    def _run_committees(self, replies: dict[int, StepReply]) -> Result[Model]:
        now, spare = 0.0, SPARE_EXCHANGES
        deadlines: dict[int, float] = {}
        ended: dict[int, Finished | Failed] = {}
        while True:
            inboxes: dict[int, list[Envelope]] = defaultdict(list)
            for party, reply in replies.items():
                for peer, message in self._outbox(party, reply):
                    inboxes[peer].append((party, message))
                if not isinstance(reply, Running):
                    ended[party] = reply
                # A cheater may name any deadline, even NaN.
                elif reply.deadline is not None and reply.deadline < 1e12:
                    deadlines[party] = reply.deadline
                else:
                    deadlines[party] = math.inf
            if result := self._agreed_result(ended):
                return result
            running = {p: at for p, at in deadlines.items() if p not in ended and p not in self.dropped}
            spare -= len(running) <= self._aggregation.faulty
            with_messages = inboxes.keys() & running.keys()
            # An exchange takes half a round's timeout. With nothing to deliver, jump to the next deadline.
            now += self._aggregation.round_timeout / 2
            if not with_messages:
                now = max(now, min(running.values(), default=math.inf))
            if spare < 0 or now == math.inf:
                raise self._failure(ended)
            due = with_messages | {party for party, deadline in running.items() if deadline <= now}
            replies = self._exchange({party: inboxes[party] for party in due}, now)

    def _agreed_result(self, ended: dict[int, Finished | Failed]) -> Result[Model] | None:
        """The result that more than `faulty` parties report, so that an honest one is among them."""
        sizes = [array.nbytes for array in self._base.values()]
        finished = [reply for reply in ended.values() if isinstance(reply, Finished)]
        votes = Counter((r.counted, tuple(r.tensors)) for r in finished if [*map(len, r.tensors)] == sizes)
        for (counted, tensors), count in votes.most_common(1):
            if count > self._aggregation.faulty:
                pairs = zip(self._base.items(), tensors, strict=True)
                value = {
                    name: np.frombuffer(data, like.dtype).reshape(like.shape) for (name, like), data in pairs
                }
                included = sorted(set(range(self._aggregation.parties)) - set(self._blamed(ended)))
                return Result(value, {"included": included, "weight": counted})
        return None

    def _failure(self, ended: dict[int, Finished | Failed]) -> AggregationError:
        reasons = Counter(reply.reason for reply in ended.values() if isinstance(reply, Failed))
        stayed = (
            f"{self._aggregation.parties - len(self.dropped)} of {self._aggregation.parties} nodes stayed"
        )
        why = "".join(f"; {count} of them said {reason[:300]!r}" for reason, count in reasons.most_common(1))
        return AggregationError(f"{stayed}, and they have no result{why}", self._blamed(ended))

    def _blamed(self, ended: dict[int, Finished | Failed]) -> list[int]:
        """The parties that more than `faulty` others blame, so that an honest one does."""
        votes = Counter(party for reply in ended.values() for party in set(reply.blamed))
        return [p for p in range(self._aggregation.parties) if votes[p] > self._aggregation.faulty]

    def _outbox(self, party: int, reply: StepReply) -> list[Envelope]:
        """A party's messages. If one is longer than any honest message, the party has dropped out."""
        if all(len(message) <= self._aggregation.max_message_len for _, message in reply.outbox):
            return reply.outbox
        self.dropped.add(party)
        return []

    def _exchange(self, inboxes: Mapping[int, list[Envelope]], now: float) -> dict[int, StepReply]:
        """Delivers the inboxes, and returns each party's reply."""
        parties = {self._nodes[party]: party for party in inboxes if party not in self.dropped}
        requests = {node: StepRequest(self._id, now, inboxes[party]) for node, party in parties.items()}
        replies = exchange.decode(StepReply, self._send(requests), requests)
        self.dropped |= {party for node, party in parties.items() if node not in replies}
        self.exchanges += bool(requests)
        return {party: replies[node] for node, party in parties.items() if node in replies}
