"""The secure sum against Flower's SecAgg+, and against the primitives that it is made of."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import fmean, median

import numpy as np
from command import TIMER, run
from flwr.app import Message
from hushsum.flower import Mod, Workflow
from memory_grid import one_round

from . import secaggplus
from .track import Array, Result, check, drop, track


def large_mean() -> list[Result]:
    return _against_flower("Mean, 10 clients, 10^6 values", 10, 10**6, dropped=0, turns=5, target=10)


def mean_with_dropouts() -> list[Result]:
    return _against_flower(
        "Mean, 50 clients, 10^5 values, 15 drop", 50, 10**5, dropped=15, turns=3, target=50
    )


def _against_flower(
    work: str, clients: int, values: int, dropped: int, turns: int, target: float
) -> list[Result]:
    """SecAgg+ exists only inside Flower. We run alone and there, from a base model as in training."""
    alone: list[float] = []
    baseless: list[float] = []
    inside, theirs = [], []
    with track(clients, values) as course:
        expected = course.inputs[dropped:].mean(axis=0, dtype=np.float64)
        base, with_base = course.base()
        for _ in range(turns):
            for times, options in (alone, [with_base]), (baseless, []):
                timed = course.ours("mean", *options, *drop(range(dropped)), runs=5)
                check("hushsum", timed.value, expected, 1e-7)
                times.append(timed.cpu_s)

            mean, seconds = _inside_flower(course.inputs, base, dropped)
            check("hushsum.flower", mean, expected, 1e-7)
            inside.append(seconds)

            plan = timed.report["plan"]
            shares, threshold = secaggplus.cheapest(clients, plan["colluders"], dropped or plan["dropouts"])
            mean, seconds = secaggplus.mean(course.inputs, dropped, shares, threshold)
            check("SecAgg+", mean, expected, 1e-5)
            theirs.append(seconds)
    peer = f"Flower SecAgg+, {threshold} of {shares} shares"
    return [
        Result(f"{work}: the protocol alone", peer, median(theirs), median(alone), target),
        Result(f"{work}: alone, with no base", peer, median(theirs), median(baseless)),
        Result(f"{work}: inside Flower", peer, median(theirs), median(inside), 10),
    ]


def _inside_flower(inputs: Array, base: Array, dropped: int) -> tuple[Array, float]:
    """The first `dropped` clients vanish after they have shared their keys."""
    told: Counter[int] = Counter()

    def is_lost(client: int, _: Message) -> bool:
        told[client] += 1
        return client < dropped and told[client] > 2

    updates, model = [[update] for update in inputs], [base]
    [result], seconds = one_round(Workflow(rule="mean"), Mod(simulation=True), updates, model, is_lost)
    return result, seconds


def against_the_floor(clients: int = 1000, values: int = 10**5) -> list[Result]:
    """All clients and the server really run. The floor multiplies each primitive's time by its count."""
    dropped = 3 * clients // 10
    survivors, others = clients - dropped, clients - 1
    with track(clients, values, bits=16) as course, ThreadPoolExecutor() as pool:
        ours = pool.submit(course.ours, "sum --bits 16 --range 1", "--complete-graph", *drop(range(dropped)))
        # A virtual machine's speed drifts, so the primitives are timed all through our run.
        samples: list[dict[str, float]] = []
        while wait([ours], timeout=5).not_done or not samples:
            # A word of 16 bits and their carries takes 4 bytes of keystream.
            samples.append(run(TIMER, "floor", 4 * values).report)
        timed = ours.result()
        check("hushsum", timed.value, course.inputs[dropped:].sum(axis=0, dtype=np.float64), 0)
    agreement, signature, mask = (
        fmean(sample[key] for sample in samples) for key in ("agreement_s", "check_s", "mask_s")
    )
    plan, cpu_s = timed.report["plan"], timed.report["cpu_s"]
    assert plan["neighbours"] == others

    meeting = others * (2 * agreement + signature)
    uploading = clients * mask + plan["quorum"] * signature
    client = meeting + survivors / clients * uploading
    server = (clients + survivors) * signature + survivors * mask + dropped * survivors * (agreement + mask)
    work, peer = f"Sum, {clients:,} clients, 10^5 16-bit values, {dropped} drop", "its primitives alone"
    return [
        Result(f"{work}: the mean client", peer, client, cpu_s["party_mean"], 1 / 1.3),
        Result(f"{work}: the server", peer, server, cpu_s["server"], 1 / 1.3),
    ]
