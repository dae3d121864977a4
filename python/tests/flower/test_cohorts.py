"""Rounds that could be lost to too few nodes, no examples or a slow link."""

import numpy as np
import pytest
from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE
from hushsum import AggregationError, InputError
from hushsum.flower._server import sampling
from lab import MESSAGES, TENS, Grid, both_apis, parties, shifted


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sampling, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(sampling, "SIMULATION_SECONDS", 1)


def connect_late(grid, early):
    """Only the `early` nodes are connected when the server first looks."""
    everyone, looks = grid.get_node_ids(), iter(range(20))
    grid.get_node_ids = lambda: everyone if next(looks, None) is None else [everyone[at] for at in early]


@both_apis
@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_round_waits_for_a_cohort(federation, api, is_pinned):
    file = federation("sign", 5) if is_pinned else None
    grid = Grid(api.app(shifted([1] * 5)), 5, file)
    connect_late(grid, range(3))
    settings = {"federation": file} if is_pinned else {"rule": "sign"}
    assert api.run(grid, **settings)["w"].tolist() == [11] * 3


@both_apis
def test_a_stranger_does_not_count_towards_the_cohort(federation, api):
    file, other = federation("sign", 5), federation("sign", 6, folder="other")
    grid = Grid(api.app(shifted([1] * 6)), 6, file)
    grid.contexts[5] = Grid(None, 6, other).contexts[5]
    connect_late(grid, [0, 1, 2, 5])
    assert api.run(grid, federation=file)["w"].tolist() == [11] * 3


@both_apis
def test_a_small_fraction_samples_a_cohort(federation, api):
    file, inner = federation("mean", 7), api.strategy(**{api.fraction: 0.5})
    settings = dict(vars(inner))
    assert api.run(Grid(api.app(shifted([1] * 7)), 7, file), inner, federation=file)["w"].tolist() == [11] * 3
    assert len(api.reports[0]["included"]) == 4
    assert all(getattr(inner, name) == value for name, value in settings.items() if name.startswith("min"))


@both_apis
def test_a_set_up_that_can_never_work_raises_at_once(federation, api):
    class Pairs(api.strategies.FedAvg):
        def configure_train(self, *given):
            return list(super().configure_train(*given))[:2]

        def configure_fit(self, *given):
            return super().configure_fit(*given)[:2]

    file = federation("mean", 7)
    grid, noise = (
        Grid(api.app(shifted([1] * 7)), 7, file),
        api.strategies.DifferentialPrivacyClientSideFixedClipping,
    )
    for inner, why in [
        (api.strategy(Pairs), "at least 4 nodes, and Pairs sampled 2"),
        (api.strategy(**{api.least_connected: 8}), "waits for 8 nodes, and the federation has only 7"),
        (noise(api.strategy(), 1, 1, 3), "noise is sized for 3"),
    ]:
        with pytest.raises(InputError, match=why):
            api.run(grid, inner, 9, federation=file)
    assert not grid.traffic

    with pytest.raises(InputError, match=r"every sampled node refuses.*federation file"):
        api.run(grid, rounds=9, federation=federation("mean", 7, folder="other"))
    with pytest.raises(InputError, match=r"at least 4 nodes, and the simulation has 3"):
        api.run(Grid(grid.app, 3), rule="median")


@both_apis
def test_the_wait_for_nodes_ends_with_the_runs_timeout(federation, api):
    file = federation("sign", 5)
    with pytest.raises(AggregationError, match=r"at least 4 nodes, and 3 came in 0.05 s"):
        api.run(Grid(api.app(shifted([1] * 5)), 3, file), timeout_of_run=0.05, federation=file)


def test_start_raises_if_every_round_fails():
    with pytest.raises(AggregationError, match=r"every round failed.*only 0 of 3"):
        MESSAGES.run(Grid(MESSAGES.app(shifted([np.nan] * 3)), 3), rounds=2)


def test_a_loop_of_ones_own_never_gets_an_empty_model():
    class OneAtATime(MESSAGES.strategies.FedAvg):
        def start(self, grid, initial_arrays, num_rounds):
            return super().start(grid, super().start(grid, initial_arrays, 1).arrays, 1)

    grid = Grid(MESSAGES.app(shifted([1] * 3)), 3)
    grid.lose({0, 1, 2}, [0])
    assert MESSAGES.run(grid, MESSAGES.strategy(OneAtATime))["w"].tolist() == [11] * 3


@both_apis
@pytest.mark.parametrize("rule", ["mean", "sum"])
def test_a_round_without_examples_is_skipped_and_nobody_is_blamed(federation, caplog, api, rule):
    file, weights = federation(rule, 4), [0] * 4
    grid = Grid(api.app(shifted([0] * 4), weights), 4, file)
    np.testing.assert_array_equal(api.run(grid, rounds=2, federation=file)["w"], TENS["w"], strict=True)
    assert [("skipped" in report, report["blamed"]) for report in api.reports] == [(True, [])] * 2
    assert "left out" not in caplog.text


@both_apis
def test_only_the_nodes_that_vanish_are_blamed_for_a_failed_sum(api):
    grid = Grid(api.app(shifted([1] * 5)), 5)
    grid.lose({0, 1, 2}, [1])
    api.run(grid, rounds=2)
    assert parties(api.reports[0]["blamed"]) == [0, 1, 2]


@both_apis
def test_32_mib_arrive_over_a_slow_link(api):
    """The link's time is computed from the sizes of the records, and nothing waits."""
    grid, start = Grid(api.app(shifted([1, 3])), 2), {"w": np.ones(4 << 20, np.float32)}
    deliver, largest = grid.send_and_receive, []

    def over_the_link(messages, *, timeout=None):
        replies = deliver(messages)
        sizes = [[record.count_bytes() for record in reply.content.values()] for reply in replies]
        largest.extend((sum(each), max(each)) for each in sizes)
        return [
            reply
            for reply, each in zip(replies, sizes, strict=True)
            if timeout is None or 8 * sum(each) / 1.2e6 < timeout
        ]

    grid.send_and_receive = over_the_link
    assert (api.run(grid, model=start)["w"] == 3).all()
    upload, record = max(largest)
    assert upload >= 32 << 20
    assert record <= FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE


@both_apis
@pytest.mark.parametrize("rule", ["mean", "sign"])
def test_a_node_that_changes_nothing_stays_in_every_round(federation, api, rule):
    def change(party, model):
        return {name: array * (1.5 if party else 1) for name, array in model.items()}

    file = federation(rule, 4)
    api.run(Grid(api.app(change), 4, file), rounds=2, federation=file)
    assert [parties(report["included"]) for report in api.reports] == [[0, 1, 2, 3]] * 2
