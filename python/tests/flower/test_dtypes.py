"""Every dtype through the strategies' arithmetic, and tensors that no node changes."""

import ml_dtypes
import numpy as np
import pytest
from hushsum import InputError
from lab import MESSAGES, Grid, both_apis, record, shifted

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FROZEN = {
    **{dtype.name: np.array([np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max], dtype) for dtype in INTEGERS},
    **{
        np.dtype(dtype).name: np.array([-np.inf, np.finfo(dtype).min, 0, 0.1, 0.7, 1e-7], dtype)
        for dtype in (np.float16, np.float32, np.float64)
    },
    "identifier": np.array(3**39),
    "mask": np.array([True, False]),
    "empty": np.zeros(0, np.int64),
}
MODEL = {"trained": np.zeros(2, np.float32), **FROZEN}
STRATEGIES = [
    ("FedAvg", {}),
    ("FedAvgM", {"server_momentum": 0.9, "server_learning_rate": 0.7}),
    ("FedAdam", {}),
    ("FedYogi", {}),
    ("FedAdagrad", {}),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:flwr")


def train_the_first(party, model):
    first = next(iter(model))
    return model | {first: model[first] + np.float32(0.5)}


def assert_frozen(model, names=FROZEN):
    for name in names:
        np.testing.assert_array_equal(model[name], FROZEN[name], name, strict=True)


@both_apis
@pytest.mark.parametrize(("name", "keywords"), STRATEGIES)
def test_a_strategy_leaves_frozen_tensors_of_every_dtype_alone(api, name, keywords):
    grid = Grid(api.app(train_the_first, [60_001, 3, 7]), 3)
    model = api.run(grid, api.strategy(name, MODEL, **keywords), 2, MODEL)
    assert model["trained"].all()
    assert_frozen(model)


@both_apis
@pytest.mark.parametrize("name", ["FedAvg", "FedAvgM"])
def test_a_strategy_of_ones_own_leaves_them_alone_too(api, name):
    own = type("Own", (getattr(api.strategies, name),), {})
    grid = Grid(api.app(train_the_first, [60_001, 3, 7]), 3)
    assert_frozen(api.run(grid, api.strategy(own, MODEL), 2, MODEL))


@both_apis
def test_a_large_counter_moves_exactly(api):
    start = {"seen": np.array([2**62 + 1, 2**63 - 4])}
    model = api.run(Grid(api.app(shifted([3] * 3)), 3), model=start)
    assert model["seen"].tolist() == [2**62 + 4, 2**63 - 1]


@both_apis
@pytest.mark.parametrize("dtype", [*INTEGERS, np.dtype(np.float16)])
def test_a_step_stops_at_the_end_of_the_dtype(api, dtype):
    ends = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    step = 4096 if dtype.itemsize > 1 else 16
    start = {"w": np.array([ends.min + step, ends.max - step], dtype)}

    def outwards(party, model):
        return dict.fromkeys(model, np.array([ends.min, ends.max], dtype))

    inner = api.strategy("FedAvgM", start, server_learning_rate=3.0)
    assert api.run(Grid(api.app(outwards), 3), inner, 1, start)["w"].tolist() == [ends.min, ends.max]


@both_apis
def test_a_server_optimiser_takes_the_same_step_on_a_float16(api):
    start = {"half": np.zeros(1, np.float16), "single": np.zeros(1, np.float32)}
    inner = api.strategy("FedAdam", start, tau=1e-9)
    model = api.run(Grid(api.app(shifted([2**-12] * 3)), 3), inner, 1, start)
    np.testing.assert_array_equal(model["half"], model["single"].astype(np.float16), strict=True)


@both_apis
def test_under_central_noise_integers_neither_wrap_nor_show_the_aggregate(api):
    start = {"w": np.zeros(99), "zeros": np.zeros(99, np.uint8), "mask": np.zeros(99, bool)}
    start |= {"small": np.full(99, 5), "large": np.full(99, 2**62)}

    def change(party, model):
        return {name: array + 7 if array.dtype == np.int64 else array for name, array in model.items()}

    inner = api.strategies.DifferentialPrivacyClientSideFixedClipping(api.strategy(model=start), 3, 3, 3)
    model = api.run(Grid(api.app(change), 3), inner, 1, start)
    assert model.pop("w").all()
    for name, array in model.items():
        np.testing.assert_array_equal(array, start[name], strict=True)


def test_noise_of_ones_own_is_not_undone_by_exact_integers():
    class Noisy(MESSAGES.strategies.FedAvg):
        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            noise = np.random.default_rng(0).normal(0, 3, 99)
            return record({name: array.numpy() + noise for name, array in arrays.items()}), metrics

    start = {"large": np.full(99, 2**62), "small": np.zeros(99, np.uint8)}
    model = MESSAGES.run(Grid(MESSAGES.app(shifted([1] * 3)), 3), MESSAGES.strategy(Noisy), 1, start)
    assert 2**62 + 1 not in model["large"].tolist()
    assert 1 < model["small"].max() < 16


@both_apis
def test_bfloat16_is_refused_with_the_reason(api):
    grid = Grid(api.app(shifted([1] * 3)), 3)
    with pytest.raises(InputError, match=r"bfloat16.*NumPy's format.*float32"):
        api.run(grid, model={"w": np.ones(2, ml_dtypes.bfloat16)})
    assert not grid.traffic


@both_apis
def test_a_node_that_answers_in_bfloat16_is_told_why_it_drops_out(api, caplog):
    def change(party, model):
        return {
            name: array.astype(ml_dtypes.bfloat16 if party == 3 else float) for name, array in model.items()
        }

    api.run(Grid(api.app(change), 4))
    assert len(api.reports[0]["included"]) == 3
    assert "NumPy's format" in caplog.text


RULES = [
    {"rule": "sum"},
    {"rule": "mean"},
    {"rule": "mean", "bits": 8, "range": 1},
    {"rule": "sign"},
    {"rule": "median", "bits": 12},
    {"rule": "median", "bits": 4, "range": 1},
    {"rule": "quantile", "q": 0.3, "bits": 4, "range": 1},
    {"rule": "bounded-mean"},
    {"rule": "bounded-mean", "bits": 4, "range": 0.7},
]
every_rule = pytest.mark.parametrize("settings", RULES, ids=lambda rule: "-".join(map(str, rule.values())))


@both_apis
@every_rule
def test_every_rule_leaves_frozen_tensors_alone(api, settings):
    model = api.run(Grid(api.app(train_the_first), 4), model=MODEL, **settings)
    assert model["trained"].all()
    assert_frozen(model)


@both_apis
@every_rule
def test_tied_weights_come_back_equal(api, settings):
    tied = np.linspace(-1, 1, 200, dtype=np.float32)
    start = {"embedding": tied, "between": np.ones(3, np.float32), "head": tied}

    def change(party, model):
        def move(shape):
            return np.random.default_rng(party).uniform(-0.5, 0.5, shape).astype(np.float32)

        return {name: array + move(array.shape) for name, array in model.items()}

    model = api.run(Grid(api.app(change), 4), model=start, **settings)
    assert (model["head"] != tied).any()
    np.testing.assert_array_equal(model["head"], model["embedding"])
