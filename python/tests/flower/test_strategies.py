"""A strategy is judged by what it does with replies, and its dry run leaves no trace."""

import contextlib
import json
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import hushsum.flower
import numpy as np
import pytest
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from hushsum import InputError
from lab import LEGACY, MESSAGES, Grid, both_apis, record, shifted

SHIFTS = [1, 2, 3, 4, 1e6]
MEAN = [200_012] * 3


def own(api, *, select=None, combine=None, after=None, parent="FedAvg", name="Tidy", **keywords):
    """A subclass that may `select` among the replies, `combine` their values itself, and act `after` that."""

    def values(reply):
        if api is LEGACY:
            return parameters_to_ndarrays(reply[1].parameters)[0]
        return reply.content["arrays"]["w"].numpy()

    def metrics(reply):
        if api is LEGACY:
            return reply[1].num_examples, reply[1].metrics
        return reply.content["metrics"]["num-examples"], reply.content["metrics"]

    def through(parents, number, replies):
        stack, told = np.array([*map(values, replies)]), [*map(metrics, replies)]
        model, reported = parents([replies[at] for at in select(number, stack)] if select else replies)
        if combine:
            combined = combine(stack, *zip(*told, strict=True))
            model = ndarrays_to_parameters([combined]) if api is LEGACY else record({"w": combined})
        if after:
            after(number, (parameters_to_ndarrays(model) if api is LEGACY else model.to_numpy_ndarrays())[0])
        return model, reported

    class Own(getattr(api.strategies, parent)):
        def aggregate_train(self, number, replies):
            return through(lambda some: super(Own, self).aggregate_train(number, some), number, replies)

        def aggregate_fit(self, number, results, failures):
            return through(lambda some: super(Own, self).aggregate_fit(number, some, []), number, results)

    Own.__name__ = name
    return api.strategy(Own, **keywords)


def nearest(number, stack):
    return np.argsort(np.abs(stack - np.median(stack, axis=0)).sum(axis=1))[:3]


def assert_refused(api, inner, message="needs each client's update", nodes=5, **settings):
    grid = Grid(api.app(shifted(SHIFTS)), nodes)
    with pytest.raises(InputError, match=message):
        api.run(grid, inner, **settings)
    assert not grid.traffic


def run(api, inner, rounds=1, **settings):
    return api.run(Grid(api.app(shifted(SHIFTS)), 5), inner, rounds, **settings)["w"].tolist()


NEED_EACH = {
    "nearest": {"select": nearest},
    "behind an optimiser": {"select": nearest, "parent": "FedAdam"},
    "after a warm-up": {
        "select": lambda number, stack: nearest(0, stack) if number > 5 else range(len(stack))
    },
    "best ten": {"select": lambda number, stack: np.argsort(np.abs(stack).sum(axis=1))[:10]},
    "any one": {"select": lambda number, stack: [np.random.default_rng(len(stack)).integers(len(stack))]},
    "median": {"combine": lambda stack, *_: np.median(stack, axis=0)},
    "unweighted": {"combine": lambda stack, *_: stack.mean(axis=0)},
    "clipped": {"combine": lambda stack, weights, _: np.average(stack.clip(-1e4, 1e4), 0, weights)},
    "noisy median": {
        "combine": lambda stack, *_: np.median(stack, 0) + np.random.default_rng().normal(size=3)
    },
    "by loss": {
        "combine": lambda stack, weights, metrics: np.average(
            stack, 0, np.multiply(weights, [each.get("loss", 1) for each in metrics])
        )
    },
    "a child of Flower's": {"parent": "FedMedian"},
}


@both_apis
@pytest.mark.parametrize("kind", NEED_EACH)
def test_a_strategy_that_needs_each_update_is_refused_before_any_node_trains(api, kind):
    assert_refused(api, own(api, **NEED_EACH[kind]))


@both_apis
def test_it_is_refused_inside_any_wrapper(api):
    class Wrapper(api.strategies.FedAvg):
        def aggregate_train(self, *given):
            return self.hidden[0].aggregate_train(*given)

        def aggregate_fit(self, *given):
            return self.hidden[0].aggregate_fit(*given)

    noise = api.strategies.DifferentialPrivacyClientSideFixedClipping
    assert_refused(api, noise(own(api, select=nearest), 1, 1, 5))
    for hidden in own(api, select=nearest), api.strategies.Krum(), api.strategies.FedXgbCyclic():
        wrapper = api.strategy(Wrapper)
        wrapper.hidden = [hidden]
        assert_refused(api, wrapper)


def test_a_method_that_is_replaced_on_the_instance_counts_too():
    inner = MESSAGES.strategy()
    inner._check_and_log_replies = lambda replies, **_: (replies[-2:], [])
    assert_refused(MESSAGES, inner)


@both_apis
def test_flowers_own_are_refused_at_once(api):
    kinds, fedavg = api.strategies, api.strategies.FedAvg()
    for inner in [
        *(kinds.Krum(), kinds.Bulyan(), kinds.FedMedian(), kinds.FedTrimmedAvg()),
        *(kinds.FedXgbBagging(), kinds.FedXgbCyclic(), type("Renamed", (kinds.Krum,), {})()),
        kinds.QFedAvg() if api is LEGACY else kinds.QFedAvg(0.1),
        kinds.DifferentialPrivacyServerSideFixedClipping(fedavg, 1, 1, 5),
        kinds.DifferentialPrivacyServerSideAdaptiveClipping(fedavg, 0.1, 50),
        kinds.DifferentialPrivacyClientSideAdaptiveClipping(fedavg, 0.1, 50),
        kinds.DifferentialPrivacyClientSideFixedClipping(kinds.Krum(), 1, 1, 5),
    ]:
        with pytest.raises(InputError, match=r'needs each client.*"median"'):
            hushsum.flower.Strategy(inner)


@both_apis
def test_a_strategy_that_needs_a_metric_is_refused_before_any_node_trains(api):
    inner = own(
        api, combine=lambda stack, _, metrics: np.average(stack, 0, [each["loss"] for each in metrics])
    )
    assert_refused(api, inner, r"'loss'.*no training metrics")


@both_apis
def test_a_strategy_that_changes_its_ways_is_refused_in_that_round(api):
    inner = own(api, select=lambda number, stack: nearest(0, stack) if number == 3 else range(len(stack)))
    with pytest.raises(InputError, match="needs each client's update"):
        run(api, inner, rounds=3)
    assert len(api.reports) == 2


@both_apis
def test_names_do_not_count(api):
    weighted = own(
        api, name="KrumMedianLogger", combine=lambda stack, weights, _: np.average(stack, 0, weights)
    )
    assert run(api, weighted) == MEAN


@both_apis
def test_an_unweighted_mean_suits_a_rule_without_weights(api):
    inner = own(api, combine=lambda stack, *_: stack.mean(axis=0))
    assert run(api, inner, rule="sign") == [11] * 3


@both_apis
@pytest.mark.parametrize("nodes", range(2, 6))
def test_the_rounding_of_huge_values_does_not_count(api, nodes):
    start = {"w": np.float32([0, np.finfo(np.float32).min])}
    model = api.run(Grid(api.app(shifted([1] * 5)), nodes), own(api, model=start), 1, start)
    assert model["w"].tolist() == [1, start["w"][1]]


@both_apis
def test_fresh_noise_is_not_taken_for_a_use_of_each_update(api):
    def noisy(stack, weights, _):
        return np.average(stack, 0, weights) + np.random.default_rng().normal(0, 100, 3)

    np.testing.assert_allclose(run(api, own(api, combine=noisy)), MEAN, atol=1000)


@both_apis
@pytest.mark.parametrize("parent", ["FedAdam", "FedYogi", "FedAvgM"])
def test_a_dry_run_does_not_change_a_strategys_state(api, parent):
    keywords = {"server_momentum": 0.9} if parent == "FedAvgM" else {}
    assert run(api, own(api, parent=parent, **keywords), 3) == run(api, api.strategy(parent, **keywords), 3)


@both_apis
@pytest.mark.parametrize("is_robust", [False, True])
def test_a_dry_run_leaves_no_checkpoint_and_no_log(api, tmp_path, is_robust):
    seen, best = [], tmp_path / "best.npy"
    best.write_text("from an earlier run")

    def save(number, model):
        with inner.lock:
            seen.append(number)
        print(number, file=log, flush=True)
        (tmp_path / f"round-{number}").mkdir()
        np.savez(tmp_path / f"round-{number}/model.npz", model)
        np.save(tmp_path / "new.npy", model)
        (tmp_path / "new.npy").replace(best)
        with (tmp_path / "history").open("a") as file:
            json.dump(model.tolist(), file)

    with (tmp_path / "log").open("w") as log:
        inner = own(api, after=save, select=nearest if is_robust else None)
        inner.lock, inner.log = threading.Lock(), log
        if is_robust:
            assert_refused(api, inner)
            assert (seen, best.read_text(), len(list(tmp_path.iterdir()))) == ([], "from an earlier run", 2)
            return
        assert run(api, inner) == np.load(best).tolist() == json.loads((tmp_path / "history").read_text())
    assert (seen, (tmp_path / "log").read_text()) == ([1], "1\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best.npy", "history", "log", "round-1"]


@pytest.mark.parametrize("library", ["os", "torch", "safetensors.numpy"])
def test_a_dry_run_gets_past_native_code_that_saves_and_saves_nothing(tmp_path, library):
    module = pytest.importorskip(library)

    def save(number, model):
        path = tmp_path / str(number)
        if library == "os":
            path.touch()
        elif library == "torch":
            module.save(module.tensor(model), path)
        else:
            module.save_file({"w": model}, path)

    def save_first(number, stack):
        save(number, stack)
        return nearest(number, stack)

    assert_refused(MESSAGES, own(MESSAGES, select=save_first), "depended on more than their weighted mean")
    assert not list(tmp_path.iterdir())
    assert run(MESSAGES, own(MESSAGES, after=save)) == MEAN
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_a_dry_run_gets_past_a_wait_for_another_thread():
    seen = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(os.getpid).result()
        inner = own(MESSAGES, after=lambda number, _: pool.submit(seen.append, number).result())
        assert (run(MESSAGES, inner), seen) == (MEAN, [1])


@pytest.mark.parametrize("when", ["after", "select"])
def test_a_dry_run_writes_to_no_database_and_says_so_if_that_leaves_it_no_result(tmp_path, when):
    def insert(number, stack):
        database.execute("insert into rounds values (?)", [number])
        database.commit()
        return range(len(stack))

    with contextlib.closing(sqlite3.connect(tmp_path / "log.db")) as database:
        database.execute("create table rounds (number)")
        inner = own(MESSAGES, **{when: insert})
        if when == "select":
            assert_refused(MESSAGES, inner, r"cannot tell.*needs_each_update = False")
            inner.needs_each_update = False
        assert run(MESSAGES, inner) == MEAN
        assert database.execute("select * from rounds").fetchall() == [(1,)]
