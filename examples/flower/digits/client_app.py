"""An ordinary ClientApp, with one mod."""

import hushsum.flower
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp(mods=[hushsum.flower.mod])


@app.train()
def train(message: Message, context: Context) -> Message:
    # A SuperNode starts this app anew for each message of the protocol, and only this one needs PyTorch.
    from . import task

    partition = int(context.node_config["partition-id"])
    data = task.load(partition, int(context.node_config["num-partitions"]))
    start = message.content.array_records["arrays"].to_torch_state_dict()
    model = task.new_model()
    model.load_state_dict(start)
    task.train(model, data)

    state = model.state_dict()
    if partition < int(context.run_config["poisoned"]):
        state = {name: start[name] - 10 * (state[name] - start[name]) for name in state}
    metrics = MetricRecord({"num-examples": len(data[1])})
    return Message(RecordDict({"arrays": ArrayRecord(state), "metrics": metrics}), reply_to=message)
