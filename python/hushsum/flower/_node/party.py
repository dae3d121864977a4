"""Runs this node's side of the protocol over Flower's messages. `_server.relay` is the other side.

Flower may start a new process for each message. So each step restores the protocol's client from the saved
state, gives it the messages that have come, and saves it again.
"""

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from ..._errors import AggregationError
from ..._native import introduce
from ..._transport import Client, Envelope
from .._common.messages import Failed, Finished, Running, StepReply, StepRequest, TrainReply, TrainRequest
from . import retry
from .config import NodeConfig, RefusalError
from .state import SavedBase, SavedClient, SavedRound, SavedUpdate, StateStore
from .training import Training


class Party:
    def __init__(self, config: NodeConfig, context: Context) -> None:
        self._config, self._context = config, context
        self._store = StateStore(context, config.state_folder)

    def handle_train(self, request: TrainRequest, message: Message, app: ClientAppCallable) -> TrainReply:
        config, store = self._config, self._store
        store.clear()
        config.check_app_state(list(self._context.state))
        with store.cleared_on_error():
            federation, site = config.membership(request.federation)
            training = Training(request, message, self._context)
            digest = training.digest()
            aggregation = config.aggregation(federation, request, training.base, digest)
            update, weight = training.run(app, is_weighted=aggregation.server is not None)

            saved_base, saved_update = (
                SavedBase.of(training.base),
                SavedUpdate.of(dict(sorted(update.items()))),
            )
            store.save(retry.begin(config, site, saved_base.tensors + saved_update.tensors, weight))
            _, site = config.membership(request.federation, retry.is_allowed(store))
            client = Client(aggregation, update, key=site, weight=weight)
            store.save(SavedRound(request, digest), saved_base, saved_update)
            return TrainReply(introduce(site, request.challenge), digest, self._step(client, 0.0, []))

    def handle_step(self, request: StepRequest) -> StepReply:
        config, store = self._config, self._store
        if SavedRound not in store or (saved := store.load(SavedRound)).request.id != request.id:
            raise RefusalError("it is not in this aggregation")
        with store.cleared_on_error():
            federation, site = config.membership(saved.request.federation, retry.is_allowed(store))
            base = store.load(SavedBase).model()
            update = store.load(SavedUpdate).model() if SavedUpdate in store else None
            aggregation = config.aggregation(federation, saved.request, base, saved.context)
            client = Client.resume(aggregation, update, store.load(SavedClient).state[0], key=site)
            return self._step(client, request.now, request.inbox)

    def _step(self, client: Client, now: float, inbox: list[Envelope]) -> StepReply:
        outbox, is_sum = client.step(now, inbox), client.aggregation.server is not None
        # The ledger records an update when a sum's client uploads it, and at once under a committee rule.
        if outbox and not (is_sum and client.needs_update):
            retry.before_sending(self._store)
        if not client.done:
            if not client.needs_update:
                self._store.delete(SavedUpdate)
            self._store.save(SavedClient([client.suspend()]))
            return Running(outbox, client.deadline)
        self._store.clear()
        try:
            result = client.result()
        except AggregationError as error:
            # A sum's client that refuses to go on must look like any other dropout.
            if is_sum:
                raise
            # The other parties learn the same through the protocol, and it says nothing of any update.
            return Failed(outbox, str(error), error.parties)
        if result.value is None:
            return Finished(outbox, tensors=[], counted=0, blamed=[])
        tensors = [array.tobytes() for array in result.value.values()]
        return Finished(outbox, tensors, result.report["counted"], result.report["excluded"])
