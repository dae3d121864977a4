"""A training round on the server, under either of Flower's APIs.

`configure` has the strategy sample nodes, chooses the cohort, and adds a `TrainRequest` to each training
message. Flower delivers those. `aggregate` then runs the rest of the protocol, and gives the strategy the
result as its only reply.
"""

import math
import secrets
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid

from ... import _native
from ..._errors import AggregationError, InputError
from ..._options import Path, Settings
from ..._simulate import Result, plan
from ..._transport import Aggregation
from .._common import codec, log
from .._common.messages import APP_RECORD_PREFIX, TrainReply, TrainRequest
from .._common.model import Model, to_array_record, to_model
from . import exchange, sampling
from .membership import Membership
from .relay import NoWeightError, Relay, default_timeout
from .reports import Reports
from .wrapped import checks
from .wrapped.adapter import Adapter, TrainResult, required_share
from .wrapped.dry_run import DryRun
from .wrapped.dtypes import DtypeRestorer, widened


@dataclass(frozen=True, repr=False)
class Round:
    """A round that is configured, and waits for the replies to its training `messages`."""

    number: int
    id: str
    grid: Grid
    adapter: Adapter
    base: Model
    aggregation: Callable[..., Aggregation]
    """Still needs the `context`, which comes from the nodes."""
    keys: list[bytes]
    """The key of each party. Parties are numbered by their place in the cohort."""
    required: int
    """The fewest nodes in a result that the strategy accepts."""
    messages: list[Message]


class RoundRunner:
    def __init__(
        self, federation: Path | None, rule: str | None, timeout: float | None, settings: Settings
    ) -> None:
        if federation is not None and (rule is not None or settings):
            raise InputError("the federation file names the rule and its options, so give neither beside it")
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout {timeout} does not fit: give a positive number of seconds")
        self._membership, self._timeout = Membership(federation, rule or "mean", settings), timeout
        self.rule, self.reports = self._membership.rule, Reports(self._membership)
        self._dry_run, self._dtypes = DryRun(is_weighted=self.rule in ("sum", "mean")), DtypeRestorer()

    def configure(
        self, number: int, grid: Grid, adapter: Adapter, model: ArrayRecord, timeout: float | None
    ) -> Round | None:
        """The round, unless the strategy skips it or it has failed already."""
        membership, reports = self._membership, self.reports
        # Refuses a model that no rule can take, before any wait for nodes.
        plan("mean", parties=5, like=to_model(model))
        try:
            training, members = sampling.sample(grid, adapter, membership, timeout)
        except (InputError, AggregationError) as error:
            reports.raise_or_fail(number, error)
            return None
        if not training:
            return None
        content = training[0].content
        if any(message.content != content for message in training):
            raise InputError(
                "hushsum needs the same model and configuration for all nodes of a round, since a server "
                "could otherwise single one out; keep what differs in each node's node_config"
            )
        model_record, weight_key = adapter.record_names(training[0])
        base = to_model(content.array_records[model_record])
        messages = {message.metadata.dst_node_id: message for message in training}
        self._dry_run.check(adapter, number, base, list(messages))
        if refusal := membership.refusal_of_all(messages):
            reports.raise_or_fail(number, refusal)
            return None

        required = math.ceil(required_share(adapter.strategy) * len(messages) - 1e-9)
        if len(members) < (needed := max(required, membership.min_cohort)):
            why = (
                f"{len(members)} of {len(messages)} sampled nodes can take part, and the round needs {needed}"
            )
            reports.fail(number, why)
            return None
        # Members that made an earlier round fail are left out only if enough others remain.
        others = {key: node for key, node in members.items() if not reports.is_left_out(key)}
        nodes = others if len(others) >= needed else members
        id = f"flower-round-{number}-{secrets.token_hex(16)}"
        try:
            federation, offers = membership.federation(nodes)
            cohort = {at: key for at, key in enumerate(_native.member_keys(federation)) if key in nodes}
            aggregation = partial(Aggregation, federation, id=id, base=base, cohort=list(cohort))
            # Refuses a cohort or a model that does not fit the rule, before any node trains.
            aggregation()
        except InputError as error:
            reports.raise_or_fail(number, error)
            return None

        app_records = {APP_RECORD_PREFIX + name: record for name, record in content.items()}
        for node, offer in offers.items():
            request = TrainRequest(offer, membership.challenge(node), id, [*cohort], model_record, weight_key)
            # Strategies share one RecordDict among their messages, so each needs a new one.
            messages[node].content = RecordDict({**app_records, **codec.to_records(request)})
        sent = [messages[node] for node in offers]
        return Round(number, id, grid, adapter, base, aggregation, [*cohort.values()], required, sent)

    def aggregate(self, round: Round, replies: Iterable[Message]) -> tuple[ArrayRecord | None, Any]:
        """The strategy's next model and its metrics, from the replies to the training messages."""
        result, strategy = self._run_protocol(round, list(replies)), round.adapter.strategy
        if result is None:
            return None, None
        node, weight = round.messages[0].metadata.dst_node_id, result.report["weight"]
        only_reply = TrainResult(node, to_array_record(widened(result.value)), weight, metrics={})
        with checks.one_reply(strategy, len(result.report["included"])):
            arrays, metrics = round.adapter.aggregate(round.number, [only_reply])
        if arrays is None:
            return None, metrics
        model = self._dtypes.restore(strategy, to_model(arrays), round.base, result.value, weight)
        return to_array_record(model), metrics

    def _run_protocol(self, round: Round, replies: list[Message]) -> Result[Model] | None:
        """The aggregate, unless the round fails or is skipped. Either way the round gets its report."""
        membership, reports, started = self._membership, self.reports, time.monotonic()
        asked = [message.metadata.dst_node_id for message in round.messages]
        trained: dict[bytes, TrainReply] = membership.identify(TrainReply, replies, asked)
        if refusal := membership.refusal_of_all(asked):
            reports.raise_or_fail(round.number, refusal)
            return None
        keys = {party: key for party, key in enumerate(round.keys) if key in trained}
        nodes = {party: membership.nodes[key] for party, key in keys.items()}
        # The context covers the `run_config`, which a strategy never sees, so take that of most nodes.
        context = statistics.mode([trained[key].context for key in keys.values()] or [b""])
        aggregation = round.aggregation(context=context)
        timeout = self._timeout or default_timeout(aggregation, round.base)
        send = partial(exchange.send, round.grid, round.messages[0], timeout)
        relay = Relay(aggregation, round.id, round.base, nodes, send)
        try:
            result = relay.run({party: trained[key].step for party, key in keys.items()})
            if result.report["weight"] == 0:
                raise NoWeightError
        except NoWeightError:
            reports.skip(round.number)
            return None
        except AggregationError as error:
            blamed = [round.keys[party] for party in sorted({*error.parties, *relay.dropped})]
            reports.fail(round.number, str(error), blamed)
            return None

        included = [nodes[party] for party in result.report["included"] if party in nodes]
        if len(included) < round.required:
            why = f"{len(included)} nodes are in the {self.rule}, and the strategy wants {round.required}"
            reports.fail(round.number, why)
            return None
        report = {"round": round.number, "included": included, "weight": result.report["weight"]}
        reports.entries.append(report | {"exchanges": relay.exchanges, "seconds": time.monotonic() - started})
        summary = "hushsum: the %s of %d of %d nodes, in %d exchanges"
        log.info(summary, self.rule, len(included), len(round.keys), relay.exchanges)
        return Result(result.value, report)
