"""The mod: it routes each message, and decides what the server may learn when something goes wrong."""

from flwr.app import Context, Error, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode, MessageTypeLegacy

from ..._errors import AggregationError, InputError
from ..._native import introduce
from .._common import codec, log
from .._common.messages import DROPPED_OUT, IdentifyReply, IdentifyRequest, Reply, Request, TrainRequest
from . import redaction
from .config import NodeConfig, RefusalError
from .party import Party


class Mod:
    """Lets training results leave this node through hushsum alone. List it first among the mods.

    The node's `node_config` names its federation file and its key, as "hushsum-federation" and
    "hushsum-key". Under Flower's simulation engine it needs neither, and trusts the server. Set `simulation`
    to get that on a test grid of your own, and never in a deployment.
    """

    def __init__(self, *, simulation: bool = False) -> None:
        self._simulation = simulation
        redaction.install()

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        category = message.metadata.message_type.partition(".")[0]
        if category == MessageTypeLegacy.GET_PARAMETERS:
            return _refuse(message, "it hands out no parameters; give the strategy its initial_parameters")
        try:
            if category == MessageType.TRAIN:
                return Message(codec.to_records(self._handle(message, context, call_next)), reply_to=message)
            reply = call_next(message, context)
            if reply.has_content() and any(reply.content.array_records.values()):
                raise RefusalError(f"its reply to {category!r} holds plain arrays")
            return reply
        except codec.MalformedError as error:
            return _refuse(message, f"{error}; it trains only behind hushsum.flower.Strategy or Workflow")
        except RefusalError as error:
            return _refuse(message, str(error))
        # Flower would send the exception's text to the server, and it may quote data or an update.
        except Exception as error:  # noqa: BLE001
            expected = isinstance(error, InputError | AggregationError)
            reason = str(error).replace("pass allow_repeat", "set hushsum-allow-repeat in node_config")
            reason = reason.replace("give ledger", "give hushsum-ledger, in node_config,")
            log.error("hushsum: this node drops out: %s", reason, exc_info=not expected)
            return _error(message, DROPPED_OUT)

    def _handle(self, message: Message, context: Context, call_next: ClientAppCallable) -> Reply:
        request: Request = codec.from_records(Request, message.content)
        config = NodeConfig(context, self._simulation)
        if isinstance(request, IdentifyRequest):
            _, site = config.membership(request.federation)
            return IdentifyReply(introduce(site, request.challenge))
        if isinstance(request, TrainRequest):
            return Party(config, context).handle_train(request, message, call_next)
        return Party(config, context).handle_step(request)


mod = Mod()


def _refuse(message: Message, reason: str) -> Message:
    log.error("hushsum: this node refuses a message: %s", reason)
    return _error(message, f"hushsum: {reason}")


def _error(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
