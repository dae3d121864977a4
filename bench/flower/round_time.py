"""The wall time of a Flower round under each rule, beside plain FedAvg and SecAgg+, in one run.

    python scripts/flower_local.py bench/flower --simulation
    python scripts/flower_local.py bench/flower --run-config 'variants="fedavg secagg+ mean" rounds=2'

Clients only add noise to the model, so all of the time is Flower's and the protocol's. SecAgg+ needs the
legacy API, so all variants use it. The nodes pin no keys, which leaves out one ledger write per message.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import hushsum.flower
import numpy as np
from flwr.app import Context, Message
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, Scalar, ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.server.workflow.default_workflows import default_fit_workflow
from flwr.serverapp import Grid, ServerApp


class Noise(NumPyClient):
    def fit(self, parameters: NDArrays, config: dict[str, Scalar]) -> tuple[NDArrays, int, dict[str, Scalar]]:
        noise = np.random.default_rng().uniform(-0.1, 0.1, parameters[0].shape)
        return [(parameters[0] + noise).astype(np.float32)], 100, {}


def as_asked(message: Message, context: Context, call_next: Callable[[Message, Context], Message]) -> Message:
    """Lets the server choose the protection, as only a benchmark may."""
    if "hushsum" in message.content:
        return hushsum.flower.Mod(simulation=True)(message, context, call_next)
    if RECORD_KEY_CONFIGS in message.content:
        return secaggplus_mod(message, context, call_next)
    return call_next(message, context)


client = ClientApp(lambda context: Noise().to_client(), mods=[as_asked])
server = ServerApp()


def workflow(variant: str, nodes: int) -> Any:
    if variant == "fedavg":
        return default_fit_workflow
    if variant == "secagg+":
        return SecAggPlusWorkflow(num_shares=nodes, reconstruction_threshold=2 * nodes // 3 + 1)
    rule, _, bits = variant.partition(":")
    return hushsum.flower.Workflow(rule=rule, bits=int(bits) if bits else None)


def time_rounds(grid: Grid, context: Context, fit: Any, rounds: int) -> list[float]:
    nodes, seconds = int(context.run_config["nodes"]), []

    def timed(grid: Grid, context: Context) -> None:
        start = time.perf_counter()
        fit(grid, context)
        seconds.append(time.perf_counter() - start)

    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=nodes,
        min_available_clients=nodes,
        initial_parameters=ndarrays_to_parameters([np.zeros(int(context.run_config["dim"]), np.float32)]),
    )
    DefaultWorkflow(timed)(grid, LegacyContext(context, ServerConfig(rounds), strategy))
    return seconds


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    time_rounds(grid, context, default_fit_workflow, 1)
    for variant in str(config["variants"]).split():
        fit = workflow(variant, int(config["nodes"]))
        seconds = time_rounds(grid, context, fit, int(config["rounds"]))
        reports = getattr(fit, "reports", [{"exchanges": 1 if variant == "fedavg" else 4}])
        exchanges = "/".join({str(report.get("exchanges", "failed")) for report in reports})
        print(
            f"RESULT {variant:14} {statistics.median(seconds):7.2f} s a round, {exchanges} exchanges",
            flush=True,
        )
