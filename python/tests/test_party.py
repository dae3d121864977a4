from concurrent.futures import ThreadPoolExecutor

import hushsum
import numpy as np
import pytest


def key(file, party):
    return file.with_name(f"party-{party}.key")


def test_parties_find_medians_round_after_round(federation):
    file = federation("median", 4, "--bits", 12)

    def site(number):
        with hushsum.Party(file, key=key(file, number)) as party:
            model = {"w": np.zeros(3, np.float32)}
            for step in range(2):
                change = [1, 8, 8, 9][number] * (step + 1)
                model = party.aggregate({"w": model["w"] + change}, id=f"round-{step}", base=model)
            assert (party.number, party.report["counted"]) == (number, 4)
            with pytest.raises(hushsum.InputError, match="already entered"):
                party.aggregate({"w": model["w"] + change}, id="on a new base", base=model)
            with pytest.raises(hushsum.InputError, match="each id is used once"):
                party.aggregate(model, id="round-0")
        with pytest.raises(hushsum.InputError, match="closed"):
            party.aggregate(model, id="round-9")
        return model["w"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(site, range(4))) == [[24, 24, 24]] * 4


def test_parties_and_the_command_share_a_mean(federation, command, tmp_path):
    file = federation("mean", 3)
    np.savez(tmp_path / "in.npz", np.array([4.0]))

    def site(number):
        with hushsum.Party(file, key=key(file, number)) as party:
            return party.aggregate([np.array([number + 1.0])], id="one", weight=np.int64(number + 1))

    with ThreadPoolExecutor(4) as pool:
        server = ("serve", file, "--key", file.with_name("server.key"), "--output", tmp_path / "served.npz")
        third = ("join", file, "--key", key(file, 2), "--weight", 5, "--input", tmp_path / "in.npz")
        others = [
            pool.submit(command, *line, "--id", "one")
            for line in (server, (*third, "-o", tmp_path / "o.npz"))
        ]
        assert list(pool.map(site, range(2))) == [[3.125]] * 2
        assert [other.result().returncode for other in others] == [0, 0]


def test_errors_say_whose_fault_they_are(federation, tmp_path):
    file = federation("median", 4, "--timeout", 0.1)
    with pytest.raises(hushsum.InputError, match=r"missing\.key"):
        hushsum.Party(file, key=tmp_path / "missing.key")
    with hushsum.Party(str(file), key=str(key(file, 0))) as party:
        with pytest.raises(hushsum.InputError, match="whole number"):
            party.aggregate(np.ones(1), id="one", weight=0.5)
        with pytest.raises(hushsum.AggregationError, match="only 1 of 4") as failure:
            party.aggregate(np.ones(1), id="one")
    assert failure.value.parties == [1, 2, 3]


def test_ctrl_c_ends_the_wait_for_others(federation, interrupt):
    file = federation("median", 4)
    interrupt(
        f"with hushsum.Party({str(file)!r}, key={str(key(file, 0))!r}) as party: party.aggregate(1, id='one')"
    )


def test_a_party_does_not_hang_in_a_fork(federation, in_a_fork):
    file = federation("median", 4)

    def aggregate():
        with party:
            party.aggregate(np.zeros(1), id="one")

    with hushsum.Party(file, key=file.with_name("party-0.key")) as party:
        assert "before a fork" in in_a_fork(aggregate)
