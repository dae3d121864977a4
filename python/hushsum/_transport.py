"""The protocols as bytes in and bytes out, for a transport of yours."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any, Self

from . import _native
from ._errors import AggregationError, InputError
from ._options import Path, whole_weight
from ._simulate import Result
from ._tensors import Form, flatten, flatten_base

Envelope = tuple[int, bytes]
"""The number of the party that a message comes from or goes to, and the message."""


class Aggregation:
    """The public facts of one aggregation. Each party makes its own, and all must be the same.

    Give either `like`, an update whose names, shapes and dtypes all have, or `base`, the model that they
    differ from. `cohort` lists the members that take part, in rising order; parties are then numbered by
    their place in it.

    In a sum or mean, each client gets the result once a quorum has signed it, so that the server cannot give
    them different ones. With `deliver=False` only the server has it. If clients then train from what the
    server sends them, they must give that as `base`.
    """

    def __init__(
        self,
        federation: Path | _native.Federation,
        *,
        id: str,
        like: object = None,
        base: object = None,
        context: bytes = b"",
        cohort: Sequence[int] | None = None,
        deliver: bool = True,
    ) -> None:
        if like is None and base is None:
            raise InputError("give like or base, so that all parties know the tensors")
        if not isinstance(federation, _native.Federation):
            federation = _native.Federation(federation)
        self._form = Form(base if like is None else like)
        specs = self._form.specs
        if self._form.is_numpy:
            # One array of zeros may stand in for several tensors, without saying that they are tied.
            specs = [(name, dtype, shape, None) for name, dtype, shape, _ in specs]
        self._job = job = _native.Job(federation, id, specs, flatten_base(base), context, cohort, deliver)
        self.parties = job.parties
        """The number of clients."""
        self.server = job.parties if job.has_server else None
        """The number of the server, if the rule has one."""
        self.faulty = job.faulty
        """How many clients may cheat or collude."""
        self.fewest = job.fewest
        """The fewest clients that a result can cover."""
        self.round_timeout = job.round_timeout
        """The seconds that computing and delivering a round's messages may take."""
        self.max_message_len = job.max_message_len
        """No honest message is longer."""


class _Machine:
    def __init__(self, aggregation: Aggregation, machine: _native.Client | _native.Server) -> None:
        self.aggregation, self._machine = aggregation, machine
        self._ending: _native.Ending | None = None
        self.deadline: float | None = None
        """When to call `step` even if nothing has arrived."""

    def step(self, now: float, inbox: Iterable[Envelope] = ()) -> list[Envelope]:
        """Takes the messages that have arrived by `now`, in seconds, and returns those to deliver.

        Call it once to start, and again whenever messages arrive or the `deadline` has come, until `done`.
        """
        outbox, self.deadline, ending = self._machine.step(now, list(inbox))
        self._ending = self._ending or ending
        return outbox

    @property
    def done(self) -> bool:
        """Whether it has ended, well or badly."""
        return self._ending is not None

    def result(self) -> Result[Any]:
        """What it ended with, or the error. Under `deliver=False`, a sum's client has the value `None`."""
        if self._ending is None:
            raise AggregationError("the aggregation has not ended yet")
        if isinstance(self._ending, Exception):
            raise self._ending
        values, report = self._ending
        return Result(None if values is None else self.aggregation._form.fill(values), json.loads(report))


class Client(_Machine):
    """One party's side of an aggregation, under any rule.

    It checks the update, and records in the ledger that the id is used. The ledger is in the folder
    `ledger`, always the same one, or else beside the key.
    """

    _machine: _native.Client

    def __init__(
        self,
        aggregation: Aggregation,
        update: object,
        *,
        key: Path | _native.Site,
        weight: int | None = None,
        allow_repeat: bool = False,
        ledger: Path | None = None,
    ) -> None:
        site = _site(key, allow_repeat, ledger)
        super().__init__(
            aggregation, _native.Client(aggregation._job, site, flatten(update), whole_weight(weight))
        )

    def step(self, now: float, inbox: Iterable[Envelope] = ()) -> list[Envelope]:
        """Takes the messages that have arrived by `now`, in seconds, and returns those to deliver.

        A client that fails tells no other party why, so it tells its caller. It raises an `InputError`, such
        as the ledger's refusal. It only logs a failure that others caused, since they may finish without it.
        """
        was_done, outbox = self.done, super().step(now, inbox)
        # Raising must not lose its last messages.
        if isinstance(self._ending, InputError) and not outbox:
            raise self._ending
        if isinstance(self._ending, Exception) and not was_done:
            logging.getLogger("hushsum").warning("a hushsum client has failed: %s", self._ending)
        return outbox

    @property
    def needs_update(self) -> bool:
        """Whether `resume` would need the update. Once a sum's client has uploaded, it takes `None`."""
        return self._machine.needs_update

    def suspend(self) -> bytes:
        """Ends this object, and returns its state, which is as secret as the update."""
        return self._machine.suspend()

    @classmethod
    def resume(
        cls,
        aggregation: Aggregation,
        update: object,
        state: bytes,
        *,
        key: Path | _native.Site,
        allow_repeat: bool = False,
        ledger: Path | None = None,
    ) -> Self:
        """Goes on from `suspend`, with the same update and clock. Of two copies, only one can go on."""
        raw = None if update is None else flatten(update)
        machine = _native.Client.resume(aggregation._job, _site(key, allow_repeat, ledger), raw, state)
        client = cls.__new__(cls)
        _Machine.__init__(client, aggregation, machine)
        return client


class Server(_Machine):
    """The untrusted server of a sum or mean. It has no key."""

    _machine: _native.Server

    def __init__(self, aggregation: Aggregation) -> None:
        super().__init__(aggregation, _native.Server(aggregation._job))

    @property
    def round(self) -> str | None:
        """The name of the round that is open, unless the sum has ended."""
        return self._machine.round


def _site(key: Path | _native.Site, allow_repeat: bool, ledger: Path | None) -> _native.Site:
    return key if isinstance(key, _native.Site) else _native.Site(key, allow_repeat, ledger)
