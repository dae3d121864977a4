"""The server's requests to the mod, and the mod's replies. `codec` puts them in Flower's records.

An exchange is one request to each node, and the replies. A round has these:

    IdentifyRequest -> IdentifyReply   only if the server must learn a new node's key to choose the cohort
    TrainRequest    -> TrainReply      the node trains, and takes the first step of the protocol
    StepRequest     -> StepReply       repeated until the protocol ends

The names of the classes and fields go on the wire. No class has a `repr`, since fields may be secret.
"""

from dataclasses import dataclass

from ..._transport import Envelope

APP_RECORD_PREFIX = "hushsum.app."
"""Put before the names of the strategy's own records, so that an app without the mod finds no model."""
DROPPED_OUT = "hushsum: it dropped out; its own log has the reason"
"""The error that a node replies with when its real reason may be private."""


@dataclass(frozen=True, repr=False)
class Pinned:
    """The server's federation file in a deployment. Each node has its own copy, and compares the two."""

    fingerprint: str


@dataclass(frozen=True, repr=False)
class Simulated:
    """In a simulation the server hands out the text of the federation file, and this node's secret key."""

    text: str
    secret: bytes


@dataclass(frozen=True, repr=False)
class IdentifyRequest:
    federation: Pinned
    challenge: str


@dataclass(frozen=True, repr=False)
class IdentifyReply:
    introduction: bytes
    """The node's public key, with its signature of the request's challenge."""


@dataclass(frozen=True, repr=False)
class TrainRequest:
    """Travels in the strategy's training message, beside the model and the configuration."""

    federation: Pinned | Simulated
    challenge: str
    id: str
    cohort: list[int]
    """The members that take part, by their place in the federation file."""
    model_record: str
    weight_key: str


@dataclass(frozen=True, repr=False)
class StepRequest:
    id: str
    now: float
    inbox: list[Envelope]


@dataclass(frozen=True, repr=False)
class Running:
    outbox: list[Envelope]
    deadline: float | None
    """When the node needs a step even if no message has come for it."""


@dataclass(frozen=True, repr=False)
class Finished:
    """Only a committee rule fills in the result. That of a sum is computed on the server."""

    outbox: list[Envelope]
    tensors: list[bytes]
    counted: int
    """How many updates are in the result."""
    blamed: list[int]
    """The parties whose updates are not."""


@dataclass(frozen=True, repr=False)
class Failed:
    """A committee rule has failed. A sum's client that fails replies with `DROPPED_OUT` instead."""

    outbox: list[Envelope]
    reason: str
    blamed: list[int]


StepReply = Running | Finished | Failed


@dataclass(frozen=True, repr=False)
class TrainReply:
    introduction: bytes
    context: bytes
    """The hash of everything that the node's app was told."""
    step: StepReply


Request = IdentifyRequest | TrainRequest | StepRequest
Reply = IdentifyReply | TrainReply | StepReply
