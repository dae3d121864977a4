"""An ordinary ServerApp, with its strategy wrapped."""

import hushsum.flower
from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from . import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    # One node may be lost, and training goes on.
    nodes = int(config["nodes"]) - 1
    fedavg = FedAvg(fraction_evaluate=0, min_train_nodes=nodes, min_available_nodes=nodes)
    if config["federation"]:
        strategy = hushsum.flower.Strategy(fedavg, federation=str(config["federation"]))
    else:
        strategy = hushsum.flower.Strategy(fedavg, rule=str(config["rule"]))

    model = task.new_model()

    def evaluate(_round: int, arrays: ArrayRecord) -> MetricRecord:
        model.load_state_dict(arrays.to_torch_state_dict())
        return MetricRecord({"accuracy": task.accuracy(model)})

    strategy.start(grid, ArrayRecord(model.state_dict()), int(config["rounds"]), evaluate_fn=evaluate)
