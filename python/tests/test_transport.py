import re
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hushsum import Aggregation, AggregationError, Client, InputError, Party, Server, plain

LIKE = np.zeros(2, np.float16)


def key(file, party):
    return file.with_name(f"party-{party}.key")


def run(machines, between_steps=lambda party, machine: machine):
    now, inboxes = 0.0, {}
    while running := [party for party, machine in machines.items() if not machine.done]:
        arriving, inboxes = inboxes, defaultdict(list)
        for party in running:
            for peer, message in machines[party].step(now, arriving.get(party, [])):
                inboxes[peer].append((party, message))
            if not machines[party].done:
                machines[party] = between_steps(party, machines[party])
        now += 1
    return machines


def test_the_manuals_example_runs(federation, monkeypatch, capsys):
    monkeypatch.chdir(federation("mean", 3, folder="trial").parent.parent)
    manual = (Path(__file__).parents[2] / "docs/transport.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})  # noqa: S102
    assert capsys.readouterr().out == "[1. 1.]\n"


def test_a_loop_that_watches_only_the_server_ends_with_the_ledgers_refusal(federation):
    file = federation("mean", 3)

    def loop(id):
        aggregation = Aggregation(file, id=id, like=LIKE)
        machines = [
            *(Client(aggregation, LIKE + at, key=key(file, at)) for at in range(3)),
            Server(aggregation),
        ]
        inboxes = [[] for _ in machines]
        for _ in range(20):
            for me, machine in enumerate(machines):
                inbox, inboxes[me] = inboxes[me], []
                for peer, message in machine.step(0.0, inbox):
                    inboxes[peer].append((me, message))
        return machines[-1].done

    assert loop("one")
    with pytest.raises(InputError, match=r"already entered an aggregation.*allow_repeat"):
        loop("two")


def test_a_client_that_others_fail_says_so_once(federation, caplog):
    file = federation("mean", 3)
    client = Client(Aggregation(file, id="one", like=LIKE), LIKE, key=key(file, 0))
    for now in (0, 1e6, 2e6):
        client.step(now)
    with pytest.raises(AggregationError) as failure:
        client.result()
    assert caplog.messages == [f"a hushsum client has failed: {failure.value}"]


def test_a_sum_survives_an_absent_client_and_names_it(federation):
    file = federation("mean", 4)
    aggregation = Aggregation(file, id="one", like=LIKE)
    clients = {
        at: Client(aggregation, LIKE + 2**at, key=key(file, at), weight=[1, 2, 5][at]) for at in range(3)
    }
    result = run(clients | {aggregation.server: Server(aggregation)})[4].result()
    assert result.value.tolist() == [3.125] * 2
    assert (result.report["included"], result.report["weight"]) == ([0, 1, 2], 8)
    assert [absent["party"] for absent in result.report["absent"]] == [3]

    lonely = Server(Aggregation(file, id="two", like=LIKE))
    with pytest.raises(AggregationError, match="only 0 of 4"):
        run({4: lonely})[4].result()


def test_a_median_runs_through_restarts(federation):
    file = federation("median", 4, "--bits", 8)
    aggregation = Aggregation(file, id="one", like=LIKE)

    def restart(party, client):
        return Client.resume(aggregation, LIKE + party, client.suspend(), key=key(file, party))

    clients = run(
        {party: Client(aggregation, LIKE + party, key=key(file, party)) for party in range(4)}, restart
    )
    median = plain("median", [LIKE + party for party in range(4)], bits=8, id="one").tolist()
    assert set(median) <= {1, 2}
    assert [client.result().value.tolist() for client in clients.values()] == [median] * 4


@pytest.mark.parametrize("rule", ["mean", "median"])
def test_clients_use_the_systems_randomness(federation, tmp_path, rule):
    file = federation(rule, 4)
    aggregation = Aggregation(file, id="one", like=LIKE)
    # A copy of the key has a ledger of its own, so nothing but chance sets the two clients apart.
    keys = key(file, 0), shutil.copy(key(file, 0), tmp_path)
    first, second = (Client(aggregation, LIKE, key=path).step(0) for path in keys)
    assert first != second


def test_a_state_is_resumed_once(federation):
    file = federation("median", 4)
    aggregation, site = Aggregation(file, id="one", like=LIKE), {"key": key(file, 0), "allow_repeat": True}
    client = Client(aggregation, LIKE, **site)
    client.step(0)
    state = client.suspend()
    with pytest.raises(InputError, match="suspended"):
        client.step(1)
    with pytest.raises(InputError, match="the update that it was started with"):
        Client.resume(aggregation, LIKE + 1, state, **site)
    unchanged = Client.resume(aggregation, LIKE, state, **site).suspend()
    with pytest.raises(InputError, match="used once"):
        Client.resume(aggregation, LIKE, state, **site)
    for at in (0, 32, -1):
        damaged = bytearray(state)
        damaged[at] ^= 1
        with pytest.raises(InputError, match="damaged"):
            Client.resume(aggregation, LIKE, bytes(damaged), **site)
    Client.resume(aggregation, LIKE, unchanged, **site)


def test_a_fork_gets_no_second_copy_of_a_client(federation, in_a_fork):
    file = federation("median", 4)
    client = Client(Aggregation(file, id="one", like=LIKE), LIKE, key=key(file, 0))
    assert "before a fork" in in_a_fork(lambda: client.step(0))
    assert "before a fork" in in_a_fork(client.suspend)
    assert len(client.step(0)) == 3


def test_a_cohort_keeps_the_files_promises(federation):
    def cohort(file, members):
        aggregation = Aggregation(file, id="one", like=LIKE, cohort=members)
        return aggregation.faulty, aggregation.fewest

    mean, median = federation("mean", 10, folder="a"), federation("median", 10, folder="b")
    strict = federation("mean", 10, "--dropouts", 2, folder="c")
    assert [cohort(mean, range(5)), cohort(median, range(7)), cohort(strict, range(9))] == [
        (3, 5),
        (2, 5),
        (3, 8),
    ]
    for file, size in [(mean, 4), (median, 6), (strict, 7), (mean, 0)]:
        with pytest.raises(InputError, match=f"cohort of {size}"):
            cohort(file, range(size))
    for members in ([0, 1, 2, 3, 3], [4, 3, 2, 1, 0], [0, 1, 2, 3, 10]):
        with pytest.raises(InputError, match="rising order"):
            cohort(mean, members)


@pytest.mark.parametrize(("rule", "released_run"), [("mean", "mean"), ("median", "sign")])
def test_parties_of_an_earlier_release_are_named(federation, rule, released_run):
    vector = Path(__file__).parents[2] / f"crates/harness/vectors/protocol-3/{released_run}.txt"
    opening = bytes.fromhex(re.search(r"party 0 opens: (\w+)", vector.read_text())[1])
    file = federation(rule, 4)
    aggregation = Aggregation(file, id=released_run, like=LIKE)
    machine = Server(aggregation) if rule == "mean" else Client(aggregation, LIKE, key=key(file, 3))
    machine.step(0, [(0, opening), (1, opening)])
    while not machine.done:
        machine.step(machine.deadline)
    with pytest.raises(AggregationError, match=r"releases of hushsum differ: parties \[0, 1\]"):
        machine.result()


def test_the_ledger_can_be_kept_apart_from_the_key(federation, tmp_path):
    file = federation("median", 4)
    aggregation, site = (
        Aggregation(file, id="one", like=LIKE),
        {"key": key(file, 0), "ledger": tmp_path / "kept"},
    )
    Client.resume(aggregation, LIKE, Client(aggregation, LIKE, **site).suspend(), **site)
    with Party(file, **site) as party, pytest.raises(InputError, match="each id is used once"):
        party.aggregate(LIKE + 1, id="one")
    assert not list(file.parent.glob("ledger-*"))


def test_a_loop_may_stop_once_the_server_is_done(federation):
    machines, inboxes = mean_of_four(federation("mean", 4)), defaultdict(list)
    while not machines[4].done:
        for me, machine in machines.items():
            for peer, message in machine.step(0.0, inboxes.pop(me, [])):
                inboxes[peer].append((me, message))
    assert machines[4].result().value.tolist() == [1.5] * 2


def mean_of_four(file, **options):
    aggregation = Aggregation(file, id="one", like=LIKE, **options)
    clients = {at: Client(aggregation, LIKE + at, key=key(file, at)) for at in range(4)}
    return clients | {4: Server(aggregation)}


def test_every_client_of_a_sum_gets_the_signed_result_through_restarts(federation):
    file = federation("mean", 4)

    def restart(party, machine):
        if isinstance(machine, Server):
            return machine
        update = LIKE + party if machine.needs_update else None
        return Client.resume(machine.aggregation, update, machine.suspend(), key=key(file, party))

    results = [machine.result() for machine in run(mean_of_four(file), restart).values()]
    assert [(result.value.tolist(), result.report["included"]) for result in results] == [
        ([1.5] * 2, [0, 1, 2, 3])
    ] * 5
    assert results[4].report["signed"]


def test_a_server_cannot_hand_one_client_another_result(federation):
    machines = mean_of_four(federation("mean", 4))
    step, mean = machines[4].step, (LIKE + 1.5).tobytes()

    def fork(now, inbox):
        return [
            (peer, message if peer else message.replace(mean, LIKE.tobytes()))
            for peer, message in step(now, inbox)
        ]

    machines[4].step = fork
    run(machines)
    with pytest.raises(AggregationError, match="not the one that the witnesses signed"):
        machines[0].result()
    assert machines[1].result().value.tolist() == [1.5] * 2


def test_a_server_can_keep_the_sum_to_itself(federation):
    machines = run(mean_of_four(federation("mean", 4), deliver=False))
    assert (machines[0].result().value, machines[4].result().value.tolist()) == (None, [1.5] * 2)
