import os
import re
import time
from dataclasses import replace

import hushsum.flower
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.common.serde import context_to_proto
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import strategy as strategies
from hushsum import InputError
from hushsum.flower._common import codec
from hushsum.flower._common.federation import SEARCH_BITS
from hushsum.flower._common.messages import Finished, Running, TrainReply
from hushsum.flower._node import state
from lab import FIRST_NODE, REPEAT, SIMULATED, Grid, parties, shifting_app, train

COARSE = ("--bits", 3, "--range", 8)
"""Finds shifts of 0, ±1, ±3 and ±6 exactly, in few exchanges."""


@pytest.mark.parametrize(
    ("rule", "options", "shift", "exchanges"),
    [
        ("mean", (), (1 + 3 + 5 + 7 + 6 * -7) / 10, 5),
        ("mean", ("--threat", "curious"), -2.6, 4),
        ("sum", (), -26, 5),
        ("median", COARSE, 3, 9),
        ("median", (*COARSE, "--reveal", "counts"), 3, 17),
        ("quantile", (*COARSE, "--q", 0.7), 6, 9),
        ("sign", (), 1, 9),
        ("bounded-mean", ("--range", 8), 1.8, 7),
    ],
)
def test_every_rule_in_a_deployment(federation, rule, options, shift, exchanges):
    file = federation(rule, 5, *options)
    grid = Grid(shifting_app([1, 3, 5, 7, -7], [1, 1, 1, 1, 6]), 5, file, **REPEAT)
    model, reports = train(grid, rounds=2, federation=file)
    np.testing.assert_allclose(model["w"], np.full(3, 10 + 2 * shift, np.float32), atol=1e-5, strict=True)
    assert [(parties(report["included"]), report["exchanges"]) for report in reports] == [
        ([*range(5)], exchanges)
    ] * 2
    assert all(
        not reply.content.array_records and not reply.content.metric_records for _, reply in grid.traffic
    )
    assert grid.exchange + 1 == 2 * exchanges
    assert all(not context.state for context in grid.contexts.values())


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("bits", [None, 32])
def test_a_search_is_short_unless_bits_says_otherwise(federation, pinned, bits):
    shifts, start = [0.1, 0.3, 0.3, 0.4], {"w": np.zeros(1, np.float32)}
    file = federation("median", 4, *(["--bits", bits] if bits else [])) if pinned else None
    settings = {"federation": file} if pinned else {"rule": "median", "bits": bits}
    model, reports = train(Grid(shifting_app(shifts, mod=SIMULATED), 4, file), model=start, **settings)
    steps = bits or SEARCH_BITS
    assert model["w"] == hushsum.plain("median", np.float32(shifts), bits=steps)
    assert (model["w"] == np.float32(0.3), reports[0]["exchanges"]) == (bits == 32, 37 if bits else 16)


def test_a_short_search_keeps_three_bits_of_a_float64s_fraction_too():
    model, reports = train(
        Grid(shifting_app([1.9] * 4, mod=SIMULATED), 4), model={"w": np.zeros(1)}, rule="median"
    )
    assert (model["w"], reports[0]["exchanges"]) == (1.875, 23)


def test_a_simulation_needs_no_keys_and_keeps_dtypes():
    start = {"w": np.zeros((2, 1), np.float16), "count": np.array(5, np.int8)}
    model, _ = train(Grid(shifting_app([1, 2, 3, 4, 100], mod=SIMULATED), 5), model=start, rule="median")
    for name, array in start.items():
        np.testing.assert_array_equal(model[name], array + 3, strict=True)


@pytest.mark.parametrize(("bits", "shift"), [(12, 32766), (12, -32767), (32, 2**31 - 2)])
def test_counters_are_exact_and_do_not_lengthen_a_short_search(bits, shift):
    start = {"batches": np.array(2**40 + 1), "seen": np.full(2, 2**50, np.uint64)}
    shifts = [-(2**39), shift - 1, shift, shift + 1, 2**39]
    model, reports = train(
        Grid(shifting_app(shifts, mod=SIMULATED), 5), model=start, rule="median", bits=bits
    )
    for name, array in start.items():
        np.testing.assert_array_equal(
            model[name], (array.astype(int) + shift).astype(array.dtype), strict=True
        )
    narrow = {"w": np.zeros(1, np.int16 if bits <= 16 else np.int32)}
    _, alike = train(Grid(shifting_app([1] * 5, mod=SIMULATED), 5), model=narrow, rule="median", bits=bits)
    assert reports[0]["exchanges"] == alike[0]["exchanges"]


@pytest.mark.parametrize("bits", [8, 32, 64])
@pytest.mark.parametrize("shift", [32767, -40_000, 2**31 + 12345, -(2**62) - 1])
def test_a_counter_that_moves_far_keeps_the_leading_bits_of_its_move(shift, bits):
    grid = Grid(shifting_app([shift] * 4, mod=SIMULATED), 4)
    model, _ = train(grid, model={"tokens": np.array(7)}, rule="median", bits=bits)
    lost = max(0, shift.bit_length() - {8: 10, 32: 26, 64: 64}[bits])
    assert model["tokens"] == 7 + np.sign(shift) * (abs(shift) >> lost << lost)


@pytest.mark.parametrize(("limit", "moved"), [(None, 1), (0.5, 0), (64, 40)])
def test_a_counter_moves_no_further_than_the_range_of_a_bounded_mean(limit, moved):
    grid, start = Grid(shifting_app([40] * 4, mod=SIMULATED), 4), {"batches": np.array(2**60 + 1)}
    assert train(grid, model=start, rule="bounded-mean", range=limit)[0] == {"batches": 2**60 + 1 + moved}


def test_a_model_that_can_never_work_is_refused():
    with pytest.raises(InputError, match="complex128"):
        train(Grid(shifting_app([1] * 3, mod=SIMULATED), 3), model={"w": np.zeros(2, complex)})


def test_settings_may_be_numpy_numbers(federation):
    file = federation("mean", 3)
    strategy = hushsum.flower.Strategy(strategies.FedAvg(fraction_evaluate=0), federation=file)
    schedule = ConfigRecord({"lr": np.cos(1.0)})
    grid = Grid(shifting_app([1, 2, 3]), 3, file)
    result = strategy.start(grid, ArrayRecord([np.zeros(1)]), 1, train_config=schedule)
    assert result.arrays["0"].numpy().tolist() == [2]


def test_a_node_that_restarts_takes_its_own_place(federation):
    file = federation("mean", 3)
    grid = Grid(shifting_app([1, 2, 3]), 3, file, **REPEAT)
    strategy = hushsum.flower.Strategy(strategies.FedAvg(fraction_evaluate=0), federation=file)
    strategy.start(grid, ArrayRecord([np.zeros(1)]), 1)
    # Flower lists the old number for a while.
    grid.contexts[3] = Context(1, FIRST_NODE + 3, grid.contexts[0].node_config, RecordDict(), {})
    grid.lose({0}, range(999))
    strategy.start(grid, ArrayRecord([np.zeros(1)]), 8)
    assert [parties(report["included"]) for report in strategy.reports[1:]] == [[1, 2, 3]] * 8


@pytest.mark.parametrize("lost", [set(), {4}])
def test_central_noise_needs_the_whole_sample(lost):
    inner = strategies.DifferentialPrivacyClientSideFixedClipping(
        strategies.FedAvg(fraction_evaluate=0), 0, 1, 5
    )
    grid = Grid(shifting_app([1] * 5, mod=SIMULATED), 5)
    grid.lose(lost, range(9))
    model, reports = train(grid, inner)
    assert "the strategy wants 5" in reports[0]["error"] if lost else model["w"].tolist() == [11] * 3

    inner.accountant = object()
    with pytest.raises(InputError, match="accountant"):
        hushsum.flower.Strategy(inner)


@pytest.mark.parametrize(
    "inner",
    [
        lambda: strategies.FedAdam(fraction_evaluate=0),
        lambda: strategies.FedYogi(fraction_evaluate=0),
        lambda: strategies.FedAvgM(fraction_evaluate=0, server_momentum=0.9),
        lambda: strategies.FedProx(fraction_evaluate=0, proximal_mu=0.1),
    ],
)
def test_strategies_train_as_they_do_in_the_clear(inner):
    shifts, weights = [3000, 4000, -0.5], [60_000, 1, 70_000]
    model, _ = train(Grid(shifting_app(shifts, weights, SIMULATED), 3), inner(), rounds=3)
    in_the_clear = Grid(shifting_app(shifts, weights, lambda message, context, app: app(message, context)), 3)
    expected = inner().start(in_the_clear, ArrayRecord({"w": Array(np.full(3, 10, np.float32))}), 3)
    np.testing.assert_allclose(model["w"], expected.arrays["w"].numpy(), rtol=1e-5)
    assert model["w"].dtype == np.float32


@pytest.mark.parametrize("sized_for", [3, 4])
def test_central_noise_warns_only_if_it_is_sized_for_another_number(caplog, sized_for):
    inner = strategies.DifferentialPrivacyClientSideFixedClipping(
        strategies.FedAvg(fraction_evaluate=0), 0, 1, sized_for
    )
    assert train(Grid(shifting_app([1] * 3, mod=SIMULATED), 3), inner)[0] is not None
    assert ("privacy leakage" in caplog.text) == (sized_for == 4)


def test_a_strategy_keeps_its_own_start():
    class Checkpoints(strategies.FedAvg):
        def start(self, grid, initial_arrays, num_rounds):
            self.saved = [initial_arrays]
            for _ in range(num_rounds):
                result = super().start(grid, self.saved[-1], 1)
                self.saved.append(result.arrays)
            return result

    inner = Checkpoints(fraction_evaluate=0)
    _, reports = train(Grid(shifting_app([1, 2, 3], mod=SIMULATED), 3), inner, rounds=2)
    assert ([arrays["w"].numpy()[0] for arrays in inner.saved], len(reports)) == ([10, 12, 14], 2)


def test_the_aggregate_has_the_name_of_the_models_record():
    class ByName(strategies.FedAvg):
        def aggregate_train(self, server_round, replies):
            return replies[0].content[self.arrayrecord_key], None

    app = ClientApp(mods=[SIMULATED])
    weight = {"metrics": MetricRecord({"num-examples": 1})}
    app.train()(lambda message, _: Message(RecordDict({**message.content, **weight}), reply_to=message))
    assert (
        train(Grid(app, 3), ByName(fraction_evaluate=0, arrayrecord_key="model"))[0]["w"].tolist() == [10] * 3
    )


def test_named_actions_are_protected():
    class Finetune(strategies.FedAvg):
        def _construct_messages(self, record, node_ids, message_type):
            return super()._construct_messages(record, node_ids, "train.finetune")

    grid = Grid(shifting_app([1, 2, 3], mod=SIMULATED, action="finetune"), 3)
    assert train(grid, Finetune(fraction_evaluate=0))[0]["w"].tolist() == [12] * 3


@pytest.mark.parametrize(("rule", "options"), [("mean", ()), ("median", COARSE)])
def test_a_sample_of_the_members(federation, rule, options):
    file, shifts = federation(rule, 8, "--faulty", 1, *options), [-6, -3, -1, 0, 1, 3, 6, 6]
    inner = strategies.FedAvg(fraction_train=0.625, fraction_evaluate=0)
    model, reports = train(Grid(shifting_app(shifts), 8, file, **REPEAT), inner, rounds=3, federation=file)
    samples = [[shifts[party] for party in parties(report["included"])] for report in reports]
    assert [len(sample) for sample in samples] == [5] * 3
    np.testing.assert_allclose(model["w"], 10 + getattr(np, rule)(samples, axis=1).sum(), atol=1e-5)


@pytest.mark.parametrize("exchange", range(5))
def test_a_mean_survives_a_dropout_in_any_exchange(federation, exchange):
    file = federation("mean", 5)
    grid = Grid(shifting_app([1, 2, 3, 6, 13]), 5, file)
    grid.lose({4}, range(exchange, 99))
    model, _ = train(grid, federation=file)
    assert model["w"].tolist() == [15 if exchange > 2 else 13] * 3


@pytest.mark.parametrize("exchange", range(17))
def test_a_median_that_continues_survives_a_dropout_in_any_exchange(exchange):
    """It has too many steps to take them as one, so a stand-in votes for the leaver."""
    grid = Grid(shifting_app([3, 3, 7, 3, 1], mod=SIMULATED), 5)
    grid.lose({2}, range(exchange, 999))
    model, _ = train(grid, rule="median", bits=10, on_exit="continue")
    assert model["w"].tolist() == [13] * 3


@pytest.mark.parametrize(("reveal", "sampled"), [(None, 5), ("counts", 4)])
def test_a_round_samples_enough_nodes_to_survive_a_dropout(reveal, sampled):
    grid = Grid(shifting_app([1] * 8, mod=SIMULATED), 8)
    inner = strategies.FedAvg(fraction_train=0.1, fraction_evaluate=0)
    strategy = hushsum.flower.Strategy(inner, rule="sign", reveal=reveal)
    strategy.start(grid, ArrayRecord([np.zeros(1)]), 1)
    assert len(strategy.reports[0]["included"]) == sampled


def test_a_node_that_fails_a_round_is_left_out_of_the_next(federation):
    file = federation("median", 5, "--bits", 12)
    grid = Grid(shifting_app([1, 3, 3, 5, 7]), 5, file, **REPEAT)
    grid.lose({4}, [7])
    model, reports = train(grid, rounds=3, federation=file)
    assert (parties(reports[0]["blamed"]), "left in mid-search" in reports[0]["error"]) == ([4], True)
    assert [parties(report["included"]) for report in reports[1:]] == [[0, 1, 2, 3], [0, 1, 2, 3, 4]]
    assert model["w"].tolist() == [16] * 3


def test_a_node_is_left_out_no_longer_if_the_strategy_starts_again():
    grid = Grid(shifting_app([1] * 5, mod=SIMULATED), 5)
    strategy = hushsum.flower.Strategy(strategies.FedAvg(fraction_evaluate=0), rule="median", bits=12)
    grid.lose({4}, [16 + 5])
    for _ in range(2):
        strategy.start(grid, ArrayRecord([np.zeros(1)]), 2)
    assert [len(report.get("included", [])) for report in strategy.reports] == [5, 0, 4, 5]


def test_too_many_dropouts_fail_one_round_cleanly(federation):
    file = federation("mean", 5)
    grid = Grid(shifting_app([1] * 5), 5, file)
    grid.lose({0, 1, 2}, [1])
    model, reports = train(grid, rounds=2, federation=file)
    assert "only 2 of 5 clients stayed" in reports[0]["error"]
    assert (model["w"].tolist(), len(reports[1]["included"])) == ([11] * 3, 5)


@pytest.mark.parametrize("lie", ["result", "babble", "garbage"])
def test_one_node_cannot_forge_or_stall_a_median(lie):
    grid = Grid(shifting_app([3] * 5, mod=SIMULATED), 5)
    step = {
        "result": Finished([], [np.ones(3, np.float32).tobytes()], counted=5, blamed=[1, 2]),
        "babble": Running([(peer, b"noise") for peer in range(9)], deadline=0.0),
        "garbage": Running([("x", b"x")], deadline="soon"),
    }[lie]

    def intercept(party, message):
        if party != 0:
            return grid.call(party, message)
        if grid.exchange > 0:
            return Message(codec.to_records(step), reply_to=message)
        honest = codec.from_records(TrainReply, grid.call(party, message).content)
        return Message(codec.to_records(replace(honest, step=step)), reply_to=message)

    grid.intercept = intercept
    model, reports = train(grid, rule="median", bits=3, range=8)
    assert (model["w"].tolist(), parties(reports[0]["included"])) == ([13] * 3, [1, 2, 3, 4])


@pytest.mark.parametrize(("rule", "options"), [("mean", ()), ("median", COARSE)])
def test_a_large_model_goes_in_chunks_and_stays_out_of_the_context(federation, monkeypatch, rule, options):
    monkeypatch.setattr(codec, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(state, "MAX_BYTES_IN_CONTEXT", 10_000)
    file, start = federation(rule, 4, *options), np.arange(20_000, dtype=np.float32)
    grid, in_context = Grid(shifting_app([1, 3, 3, 5]), 4, file), []

    def intercept(party, message):
        in_context.extend(
            len(part) for kept in grid.contexts[party].state.values() for part in kept.get("payload", [])
        )
        return grid.call(party, message)

    grid.intercept = intercept
    np.testing.assert_array_equal(train(grid, model={"w": start}, federation=file)[0]["w"], start + 3)
    sizes = [record.count_bytes() for _, reply in grid.traffic for record in reply.content.values()]
    assert max(sizes + in_context) < 10_100 < sum(sizes)
    assert not list(file.parent.glob("*.state/*"))


def test_a_round_that_is_abandoned_leaves_nothing_readable_and_is_swept_up(federation, monkeypatch):
    monkeypatch.setattr(state, "MAX_BYTES_IN_CONTEXT", 0)
    file, start = federation("mean", 4), {"w": np.zeros(8)}
    grid = Grid(shifting_app([1, 2, 3, 4]), 4, file)
    grid.contexts[3].series_id = 7
    grid.lose({3}, range(1, 9))
    train(grid, model=start, federation=file)
    left = list(file.parent.glob("*.state/*/*"))
    assert len(left) == 3
    assert not any(np.full(8, 4.0).tobytes() in path.read_bytes() for path in left)

    for age, stays in [(3600, True), (25 * 3600, False)]:
        os.utime(left[0].parent, (time.time() - age,) * 2)
        train(Grid(shifting_app([1] * 4), 4, file, **REPEAT), federation=file)
        assert left[0].exists() == stays


def test_nodes_forget_their_updates_when_a_round_fails(federation):
    file = federation("mean", 5)
    grid = Grid(shifting_app([1] * 5), 5, file)
    grid.lose({0, 1, 2}, [1])
    train(grid, federation=file)
    assert not grid.contexts[3].state


def test_a_node_forgets_an_abandoned_round_at_the_next_training_message(federation):
    file = federation("mean", 4)
    grid = Grid(shifting_app([1] * 4), 4, file)
    grid.lose({3}, range(1, 9))
    train(grid, federation=file)
    assert grid.contexts[3].state
    # The others have finished, and so forgotten.
    assert not any(grid.contexts[party].state for party in range(3))
    grid.lose({}, [])
    assert parties(train(grid, model={"w": np.zeros(1)}, federation=file)[1][0]["included"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("most_in_context", [0, 1000])
def test_a_node_keeps_its_update_only_until_it_has_uploaded(federation, monkeypatch, most_in_context):
    monkeypatch.setattr(state, "MAX_BYTES_IN_CONTEXT", most_in_context)
    file = federation("mean", 3)
    grid, kept, folder = Grid(shifting_app([1, 2, 3]), 3, file), [], file.with_name("party-0.key.state")

    def intercept(party, message):
        reply = grid.call(party, message)
        if party == 0:
            in_context = (
                np.full(3, 11, np.float32).tobytes() in context_to_proto(grid.contexts[0]).SerializeToString()
            )
            kept.append(in_context or any(folder.glob("*/SavedUpdate")))
        return reply

    grid.intercept = intercept
    assert train(grid, federation=file)[0]["w"].tolist() == [12] * 3
    assert kept == [True, True, False, False, False]


def test_the_saved_state_is_private_and_takes_a_new_key_for_each_file(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "MAX_BYTES_IN_CONTEXT", 0)
    root, files = tmp_path / "site.key.state", set()
    store, umask = state.StateStore(Context(1, 1, {}, RecordDict(), {}), root), os.umask(0o022)
    try:
        for kind in (state.SavedUpdate, state.SavedUpdate, state.SavedBase):
            store.save(kind(["a key"], [b"an update"]))
            files.add(next(root.glob(f"*/{kind.__name__}")).read_bytes())
    finally:
        os.umask(umask)
    assert (len(files), root.stat().st_mode & 0o777) == (3, 0o700)
    # Tracebacks can show local variables.
    assert not re.search("a key|an update|file-key", repr(store.load(state.SavedUpdate)))


def test_a_model_that_the_command_would_cut_up_takes_one_segment():
    grid, start = Grid(shifting_app([0.5] * 5, mod=SIMULATED), 5), {"w": np.zeros(100_000, np.float32)}
    assert hushsum.plan("bounded-mean", parties=5, like=start)["plan"]["segments"] > 1
    model, reports = train(grid, model=start, rule="bounded-mean")
    assert (set(model["w"]), reports[0]["exchanges"]) == ({0.5}, 7)


class LegacyClient(NumPyClient):
    def __init__(self, context):
        self.party = context.node_config["partition-id"]

    def get_parameters(self, config):
        return [np.ones(2)]

    def fit(self, parameters, config):
        return [array + [1, 3, 3, 7][self.party] for array in parameters], self.party + 1, {"loss": 0.5}


def run_legacy(file, strategy, lost=()):
    app = ClientApp(lambda context: LegacyClient(context).to_client(), mods=[hushsum.flower.mod])
    context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(num_rounds=2), strategy)
    grid = Grid(app, 4, file, **REPEAT)
    grid.lose(lost, range(999))
    DefaultWorkflow(fit_workflow=hushsum.flower.Workflow(federation=file))(grid, context)
    return context.state["parameters"].to_numpy_ndarrays()


@pytest.mark.parametrize(("rule", "options", "shift"), [("mean", (), 4.4), ("median", COARSE, 3)])
def test_the_legacy_workflow(federation, rule, options, shift):
    start = [np.full(2, index, np.float32) for index in range(12)]
    strategy = legacy.FedAvg(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters(start))
    model = run_legacy(federation(rule, 4, *options), strategy)
    np.testing.assert_allclose(model, np.array(start) + 2 * shift, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("kind", "keywords", "trains"),
    [
        (legacy.FedAvg, {}, True),
        (legacy.FedAvg, {"accept_failures": False}, False),
        (legacy.FaultTolerantFedAvg, {"min_completion_rate_fit": 0.75}, True),
        (legacy.FaultTolerantFedAvg, {"min_completion_rate_fit": 0.8}, False),
    ],
)
def test_a_legacy_strategy_keeps_its_say_on_failures(federation, kind, keywords, trains):
    strategy = kind(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters([np.zeros(1)]), **keywords)
    assert run_legacy(federation("mean", 4), strategy, lost={3})[0].any() == trains


def test_a_function_that_needs_training_metrics_is_told_why_there_are_none(federation):
    def strategy(read):
        return legacy.FedAvg(
            fraction_evaluate=0,
            initial_parameters=ndarrays_to_parameters([np.zeros(1)]),
            fit_metrics_aggregation_fn=lambda results: {"loss": read(results[0][1])},
        )

    file = federation("mean", 4)
    assert run_legacy(file, strategy(lambda metrics: metrics.get("loss", 0)))[0].any()
    with pytest.raises(InputError, match=r"'loss'.*no training metrics"):
        run_legacy(file, strategy(lambda metrics: metrics["loss"]))

    inner = strategies.FedAvg(train_metrics_aggr_fn=lambda replies, _: replies[0]["metrics"]["loss"])
    with pytest.raises(InputError, match=r"'loss'.*no training metrics"):
        train(Grid(shifting_app([1] * 3, mod=SIMULATED), 3), inner)


def test_the_legacy_workflow_refuses_what_cannot_work(federation):
    file = federation("mean", 4)
    with pytest.raises(InputError, match="initial_parameters"):
        run_legacy(file, legacy.FedAvg())
    with pytest.raises(InputError, match='"median"'):
        run_legacy(file, legacy.Krum())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rule": "krum"}, "median"),
        ({"rule": "mean", "bits": 8}, "range"),
        ({"rule": "median", "dropouts": 1}, "does not apply"),
        ({"rule": "median", "federation": "federation.toml"}, "neither"),
    ],
)
def test_bad_settings_are_refused_at_once(keywords, message):
    with pytest.raises(InputError, match=message):
        hushsum.flower.Strategy(strategies.FedAvg(), **keywords)
