"""The mod fails closed, whatever the server asks."""

import contextlib
import copy
import shutil
from dataclasses import replace
from functools import partial

import hushsum.flower
import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from hushsum import AggregationError, InputError
from hushsum._native import PROTOCOL_VERSION
from hushsum.flower._common import codec
from hushsum.flower._common.messages import APP_RECORD_PREFIX, IdentifyRequest, StepRequest
from hushsum.flower._node import state
from lab import FIRST_NODE, MESSAGES, REPEAT, Grid, both_apis, parties, shifted, shifting_app, train


def plain_request(kind, **records):
    return Message(RecordDict({"arrays": ArrayRecord([np.zeros(3)]), **records}), FIRST_NODE, kind)


@pytest.mark.parametrize("action", ["default", "finetune"])
@pytest.mark.parametrize(
    "header",
    [
        None,
        {},
        {"version": 0},
        {"version": PROTOCOL_VERSION, "kind": "StepRequest", "id": "x", "now": 0.0},
        *(
            {"version": PROTOCOL_VERSION, "kind": kind, "id": "x"}
            for kind in ("plain", "StepRequest", "TrainRequest")
        ),
    ],
)
def test_training_in_the_clear_is_refused(federation, action, header):
    grid = Grid(shifting_app([1], action=action), 1, federation("mean", 3))
    records = {} if header is None else {"hushsum": ConfigRecord(header)}
    assert grid.call(0, plain_request(f"train.{action}", **records)).has_error()


def test_other_messages_pass_unless_they_hold_arrays():
    app = ClientApp(mods=[hushsum.flower.mod])
    app.evaluate()(lambda message, _: Message(RecordDict({"m": MetricRecord({"loss": 1})}), reply_to=message))
    app.query()(lambda message, _: Message(message.content, reply_to=message))
    assert Grid(app, 1).call(0, plain_request("evaluate")).content["m"]["loss"] == 1
    assert Grid(app, 1).call(0, plain_request("query")).has_error()


def test_an_exception_in_evaluation_stays_local(caplog):
    app = ClientApp(mods=[hushsum.flower.mod])
    app.evaluate()(lambda *_: float("a secret row"))
    assert "secret" not in Grid(app, 1).call(0, plain_request("evaluate")).error.reason
    assert "a secret row" in caplog.text


@pytest.mark.parametrize("config", [{}, {"hushsum-key": "site.key"}])
def test_a_deployment_without_pins_refuses(config):
    grid = Grid(shifting_app([1] * 3), 3, **config)
    with pytest.raises(InputError, match=r"every sampled node refuses.*hushsum-federation"):
        train(grid, rounds=3)
    assert ["hushsum-federation" in reply.error.reason for _, reply in grid.traffic] == [True] * 3


@pytest.mark.parametrize("shift", [np.nan, 1e30, "a secret row"])
def test_a_nodes_own_trouble_stays_local(federation, caplog, shift):
    file = federation("mean", 4)
    grid = Grid(shifting_app([1, 2, 3, shift]), 4, file)
    assert train(grid, federation=file)[0]["w"].tolist() == [12] * 3
    reasons = [reply.error.reason for _, reply in grid.traffic if reply.has_error()]
    assert reasons == ["hushsum: it dropped out; its own log has the reason"]
    assert isinstance(shift, str) or 'tensor "w"' in caplog.text


@pytest.mark.parametrize("change", ["model", "order", "config", "run_config", "cohort"])
@pytest.mark.parametrize("rule", ["mean", "sign"])
def test_a_node_that_is_singled_out_is_not_in_the_result(federation, rule, change):
    file = federation(rule, 5)
    grid = Grid(shifting_app([1] * 5), 5, file)

    def intercept(party, message):
        if party == 0 and grid.exchange == 0:
            message = copy.deepcopy(message)
            model = message.content[APP_RECORD_PREFIX + "arrays"]
            if change == "model":
                model["a"] = model["b"]
            elif change == "order":
                model["a"] = model.pop("a")
            elif change == "config":
                message.content[APP_RECORD_PREFIX + "config"]["lr"] = 100.0
            elif change == "run_config":
                grid.contexts[0].run_config["lr"] = 100.0
            else:
                message.content["hushsum"]["cohort"] = [0, 1, 2, 3]
        return grid.call(party, message)

    grid.intercept = intercept
    _, reports = train(grid, model={"a": np.zeros(3), "b": np.ones(3)}, federation=file)
    assert parties(reports[0]["included"]) == [1, 2, 3, 4]


@pytest.mark.parametrize(("pinned", "allowed"), [(True, False), (True, True), (False, False)])
def test_a_pinned_node_trains_on_state_only_if_its_site_allows_it(federation, caplog, pinned, allowed):
    def remember(message, context, app):
        context.state["head"] = message.content["arrays"]
        return app(message, context)

    mod, file = hushsum.flower.Mod(simulation=True), federation("mean", 3) if pinned else None
    app = shifting_app(
        [1] * 3, mod=lambda message, context, app: mod(message, context, partial(remember, app=app))
    )
    grid = Grid(app, 3, file, **REPEAT, **({"hushsum-allow-state": True} if allowed else {}))
    model, _ = train(grid, rounds=2, federation=file)
    refuses = pinned and not allowed
    assert model["w"].tolist() == [11 if refuses else 12] * 3
    assert ("keeps ['head'] in context.state" in caplog.text) == refuses
    assert not any("head" in reply.error.reason for _, reply in grid.traffic if reply.has_error())


@pytest.mark.parametrize(
    ("name", "value"),
    [("hushsum_min_cohort", 4), ("Hushsum-min-cohort", 4), ("hushsum-allow-state", "false")],
)
def test_a_mistyped_setting_is_refused(federation, caplog, name, value):
    file = federation("mean", 3)
    assert train(Grid(shifting_app([1] * 3), 3, file, **{name: value}), federation=file)[0] is None
    assert name in caplog.text


def test_a_refusal_in_a_sum_looks_like_any_dropout(federation):
    file = federation("mean", 4)
    grid = Grid(shifting_app([1] * 4), 4, file)

    def intercept(party, message):
        if (party, grid.exchange) == (3, 1):
            request = codec.from_records(StepRequest, message.content)
            inbox = [(peer, data[:-1]) for peer, data in request.inbox]
            message.content = codec.to_records(replace(request, inbox=inbox))
        return grid.call(party, message)

    grid.intercept = intercept
    assert parties(train(grid, federation=file)[1][0]["included"]) == [0, 1, 2]
    reasons = [reply.error.reason for _, reply in grid.traffic if reply.has_error()]
    assert reasons == ["hushsum: it dropped out; its own log has the reason"]


def test_the_server_cannot_pick_a_metric_as_the_weight(federation):
    file, inner = federation("mean", 3), FedAvg(fraction_evaluate=0, weighted_by_key="rare-cases")
    with pytest.raises(InputError, match="only if its hushsum-weighted-by says so"):
        train(Grid(shifting_app([1, 2, 3]), 3, file), inner, federation=file)
    grid = Grid(shifting_app([1, 2, 3]), 3, file, **{"hushsum-weighted-by": "rare-cases"})
    assert train(grid, inner, federation=file)[0]["w"].tolist() == [13] * 3


@pytest.mark.parametrize("base", ["arrays", "decoy"])
def test_the_server_cannot_have_an_update_measured_against_a_decoy(federation, base):
    file = federation("mean", 3)
    grid = Grid(shifting_app([1, 2, 3]), 3, file)

    def intercept(party, message):
        if grid.exchange == 0:
            message.content[APP_RECORD_PREFIX + "decoy"] = message.content[APP_RECORD_PREFIX + "arrays"]
            message.content["hushsum"]["model_record"] = base
        return grid.call(party, message)

    grid.intercept = intercept
    train(grid, federation=file)
    assert {reply.has_error() for _, reply in grid.traffic} == {base == "decoy"}


def test_an_app_without_the_mod_finds_no_model_to_train():
    grid = Grid(shifting_app([1] * 3, mod=lambda message, context, app: app(message, context)), 3)
    with pytest.raises(KeyError, match="arrays"):
        train(grid)


def test_a_strategy_that_treats_nodes_differently_is_told_so(federation):
    class Personal(FedAvg):
        def _construct_messages(self, record, node_ids, kind):
            return [
                Message(RecordDict({**record, "own": ConfigRecord({"id": n})}), n, kind) for n in node_ids
            ]

    file = federation("mean", 3)
    with pytest.raises(InputError, match="same model and configuration"):
        train(Grid(shifting_app([1] * 3), 3, file), Personal(), federation=file)


def test_the_server_cannot_weaken_the_federation(federation):
    file = federation("mean", 7)
    weaker = file.with_name("weaker.toml")
    weaker.write_text(file.read_text().replace("[options]", '[options]\nfaulty = 0\nthreat = "curious"'))
    grid = Grid(shifting_app([1] * 7), 7, file)

    with pytest.raises(InputError, match="not the server"):
        train(grid, federation=weaker)

    def intercept(party, message):
        message.content["hushsum"]["federation.fingerprint"] = hushsum._native.Federation(file).fingerprint
        return grid.call(party, message)

    grid.intercept = intercept
    assert "only 0 of 7" in train(grid, federation=weaker)[1][0]["error"]

    request = next(
        message for message, _ in reversed(grid.traffic) if APP_RECORD_PREFIX + "arrays" in message.content
    )
    request.content["hushsum"].update({"id": "pair", "cohort": [0, 1], "federation.text": weaker.read_text()})
    assert "at least 4" in grid.call(0, request).error.reason
    request.content["hushsum"].update({"federation.kind": "Simulated", "federation.secret": bytes(32)})
    assert "not the server's" in grid.call(0, request).error.reason
    request.content["hushsum"]["federation.kind"] = "Pinned"
    del request.content["hushsum"]["cohort"]
    assert "at least 4" in grid.call(0, request).error.reason


def test_a_node_can_demand_a_larger_cohort(federation):
    file = federation("mean", 4)
    grid = Grid(shifting_app([1] * 4), 4, file, **{"hushsum-min-cohort": 4})
    with pytest.raises(InputError, match="as few as 3 nodes"):
        train(grid, federation=file)


def test_a_stranger_cannot_take_a_members_place(federation):
    file = federation("mean", 3)
    grid = Grid(shifting_app([1, 2, 3]), 4, file, **REPEAT)

    def intercept(party, message):
        if party < 3:
            return grid.call(party, message)
        request = codec.from_records(IdentifyRequest, message.content)
        others = codec.to_records(replace(request, challenge="that of another node"))
        return Message(grid.call(0, Message(others, FIRST_NODE, "train")).content, reply_to=message)

    grid.intercept = intercept
    _, reports = train(grid, rounds=8, federation=file)
    assert [parties(report["included"]) for report in reports] == [[0, 1, 2]] * 8


@pytest.mark.parametrize("rule", ["mean", "sign"])
def test_no_message_is_answered_twice_from_one_state(federation, rule):
    file = federation(rule, 4)
    grid, repeats = Grid(shifting_app([1] * 4), 4, file), []

    def intercept(party, message):
        before = grid.contexts[party]
        reply = grid.call(party, message)
        after, grid.contexts[party] = grid.contexts[party], before
        repeats.append(grid.call(party, message))
        grid.contexts[party] = after
        return reply

    grid.intercept = intercept
    assert train(grid, federation=file)[0]["w"].tolist() == [11] * 3
    assert {repeat.has_error() for repeat in repeats} == {True}


def test_an_update_enters_one_aggregation(federation, caplog):
    file = federation("mean", 3)
    assert train(Grid(shifting_app([1, 2, 3]), 3, file), federation=file)[0] is not None
    assert train(Grid(shifting_app([1, 2, 3]), 3, file), federation=file)[0] is None
    assert "hushsum-allow-repeat" in caplog.text


@both_apis
@pytest.mark.parametrize(("rule", "exchange"), [("mean", 2), ("sign", 0)])
def test_an_update_may_be_sent_again_once_if_nothing_came_of_it(federation, api, rule, exchange):
    file = federation(rule, 4)
    grid = Grid(api.app(shifted([1] * 4)), 4, file)
    grid.lose({0, 1}, [exchange])
    assert api.run(grid, rounds=2, federation=file)["w"].tolist() == [11] * 3
    assert ["error" in report for report in api.reports] == [True, False]
    assert not list(file.parent.glob("*.state/*"))
    assert train(Grid(shifting_app([1] * 4), 4, file), federation=file)[0] is None


@pytest.mark.parametrize(("rule", "exchange"), [("mean", 3), ("mean", 4), ("sign", 1)])
def test_a_server_cannot_get_an_update_again_by_calling_a_round_failed(federation, caplog, rule, exchange):
    file = federation(rule, 4)
    grid = Grid(shifting_app([1] * 4), 4, file)

    def intercept(party, message):
        reply = grid.call(party, message)
        return None if grid.exchange == exchange else reply

    grid.intercept = intercept
    assert train(grid, rounds=2, federation=file)[0] is None
    assert "hushsum-allow-repeat" in caplog.text


def test_of_two_runs_that_retry_one_update_only_one_goes_on(federation, caplog):
    file = federation("mean", 3)
    first, second = (Grid(shifting_app([1] * 3), 3, file) for _ in range(2))

    def intercept(party, message):
        if (party, first.exchange) == (0, 3):
            assert train(second, federation=file)[0] is not None
        return first.call(party, message)

    first.intercept = intercept
    assert train(first, federation=file)[0] is None
    assert "gone on in another aggregation" in caplog.text


@both_apis
def test_a_node_can_place_its_ledger_and_its_state(federation, tmp_path, monkeypatch, caplog, api):
    monkeypatch.setattr(state, "MAX_BYTES_IN_CONTEXT", 0)
    file, folder = federation("mean", 3), tmp_path / "volume"
    folder.mkdir()
    beside_the_keys = set(file.parent.iterdir())
    grid = Grid(api.app(shifted([1, 2, 3])), 3, file, **{"hushsum-ledger": str(folder)})
    assert api.run(grid, federation=file)["w"].tolist() == [12] * 3
    assert set(file.parent.iterdir()) == beside_the_keys
    assert sorted(path.name.partition("-")[0] for path in folder.iterdir()) == ["ledger"] * 3 + ["state"] * 3
    with contextlib.suppress(AggregationError):
        api.run(grid, federation=file)
    assert "error" in api.reports[0]
    assert "hushsum-allow-repeat" in caplog.text


def test_a_node_that_can_keep_no_ledger_names_its_own_setting(federation, caplog):
    file = federation("mean", 3)
    for party in range(3):
        name = hushsum._native.Site(file.with_name(f"party-{party}.key"), False).public_key[:8].hex()
        shutil.rmtree(file.with_name(f"ledger-{name}"))
        file.with_name(f"ledger-{name}").touch()
    assert train(Grid(shifting_app([1] * 3), 3, file), federation=file)[0] is None
    assert "give hushsum-ledger" in caplog.text


@pytest.mark.parametrize("prefix", ["module.", "_module.", "_orig_mod."])
@pytest.mark.parametrize("rule", ["mean", "sign"])
def test_a_wrapped_models_name_is_logged_beside_the_one_expected(caplog, rule, prefix):
    def change(party, model):
        return {(prefix if party == 4 else "") + name: array + 1 for name, array in model.items()}

    MESSAGES.run(Grid(MESSAGES.app(change), 5), rule=rule)
    assert parties(MESSAGES.reports[0]["included"]) == [0, 1, 2, 3]
    [line] = [line for line in caplog.messages if "drops out" in line]
    assert f'"{prefix}w"' in line
    assert '"w"' in line
