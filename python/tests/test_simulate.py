import json
import multiprocessing
import pickle
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import hushsum
import numpy as np
import pytest
from hushsum import AggregationError, InputError


def scalars(*values):
    return [np.array([value], np.float32) for value in values]


@pytest.mark.parametrize(
    ("rule", "values", "options", "expected"),
    [
        ("mean", [3000, 4000, 5000], {}, 4000),
        ("mean", [1, 2, 4], {"weights": np.array([1, 2, 5])}, 3.125),
        ("mean", [0.5] * 3, {"weights": [6e4] * 3}, 0.5),
        ("mean", [1, 2, 4], {"weights": [1, 2, 5], "bits": 16, "range": 8}, 3.125),
        ("mean", [1, 2, 40], {"range": 3.0, "clip": True}, 2),
        ("sum", [1, 2, 4], {"threat": "curious", "faulty": None, "clip": False}, 7),
        ("sum", [11, 12, 14], {"base": np.array([10], np.float32)}, 17),
        ("median", [1, 2, 3, 4, 1e9], {"faulty": np.int64(1)}, 3),
        ("quantile", [1, 2, 3, 4, 5], {"q": 0.7}, 4),
        ("sign", [-1, -2, -3, 4, 5], {}, -1),
        ("bounded-mean", [0.25, 0.5, 0.5, 0.75], {}, 0.5),
    ],
)
def test_each_rule_agrees_with_plain(rule, values, options, expected):
    result = hushsum.simulate(rule, scalars(*values), **options)
    assert result.value == expected
    assert result.value == hushsum.plain(rule, scalars(*values), **options)
    assert result.report["included"] == list(range(len(values)))


def test_faults_are_staged():
    dropped = hushsum.simulate("mean", scalars(1, 2, 3, 100), drop=[3])
    assert (dropped.value, dropped.report["included"]) == (2, [0, 1, 2])
    cheated = hushsum.simulate("median", scalars(1, 2, 3, 4, 5), cheat="mixed", cheaters=(0,), bits=12)
    assert 2 <= cheated.value <= 4
    with pytest.raises(AggregationError, match="only 2 of 5") as failure:
        hushsum.simulate("mean", scalars(1, 2, 3, 4, 5), drop=range(3))
    assert str(pickle.loads(pickle.dumps(failure.value))) == str(failure.value)


def test_reports_and_results_are_the_commands(command, tmp_path):
    printed = command("plan", "median", "--parties", "1e3", "--dim", 7, "--faulty", 100, "--json").stdout
    assert hushsum.plan("median", parties=1000, dim=7, faulty=100) == json.loads(printed)
    assert hushsum.plan("mean", parties=5, like={"w": np.zeros((2, 3), np.float16)})["update_bytes"] == 12

    printed = command(
        "simulate", "mean", "--parties", 3, "--dim", 9, "--json", "-o", tmp_path / "mean.npy"
    ).stdout
    result = hushsum.simulate("mean", parties=3, dim=9)
    assert result.report | {"cpu_s": None} == json.loads(printed) | {"cpu_s": None}
    np.testing.assert_array_equal(result.value, np.load(tmp_path / "mean.npy"))
    assert command("simulate", "krum").returncode == 2


@pytest.mark.parametrize(
    ("rule", "updates", "options", "message"),
    [
        ("krum", scalars(1, 2, 3), {}, "median withstands"),
        (scalars(1, 2), None, {}, "name of a rule"),
        ("mean", scalars(1, 2, 1e30), {}, 'party 2: tensor "arr_0" has the value 1.*with range'),
        ("median", scalars(1, 2, 3, np.nan), {}, "party 3.*NaN"),
        ("mean", [*scalars(1, 2), np.zeros(2, np.float32)], {}, r"party 2.*shape \[2\]"),
        ("mean", [*scalars(1), np.zeros(1, complex)], {}, "party 1.*complex128"),
        ("mean", {"w": np.zeros(2)}, {}, "one update for each party"),
        ("mean", [], {}, "at least one update"),
        ("mean", [{}, {}], {}, "no tensors"),
        ("mean", scalars(1, 2), {"base": np.zeros(3)}, "the base model"),
        ("mean", scalars(1, 2), {"falty": 1}, "no option 'falty'.*faulty"),
        ("mean", scalars(1, 2), {"faulty": -1}, "faulty.*whole number"),
        ("mean", scalars(1, 2), {"range": float("nan")}, "range NaN does not fit"),
        ("mean", scalars(1, 2), {"weights": [0.5, 0.5]}, "weights.*whole number"),
        ("mean", scalars(1, 2), {"weights": []}, "weights"),
        ("mean", scalars(1, 2), {"faulty": True}, "^faulty True does not fit: give a whole number"),
        ("mean", scalars(1, 2), {"bits": 2**32, "range": 1}, "^bits 4294967296 does not fit.*too large"),
        ("mean", scalars(1, 2), {"range": "wide"}, "^range 'wide' does not fit: give a number"),
        ("mean", scalars(1, 2), {"clip": "no"}, "^clip 'no' does not fit: give True or False"),
        ("mean", scalars(1, 2), {"threat": "honest_keys"}, '^threat .* one of "curious", "honest-keys"'),
        ("mean", scalars(1, 2), {"drop": 1}, "^drop 1 does not fit: give a list"),
        ("mean", scalars(1, 2), {"beacon": "no-such.json"}, "no-such.json"),
        ("mean", scalars(1, 2), {"weights": [1, 9], "max_weight": 2}, "raise max_weight$"),
        ("mean", [{"--a-b": np.array([np.nan])}] * 2, {}, 'tensor "--a-b"'),
        ("median", scalars(1, 2, 3, 4), {"dropouts": 1}, "one of the faulty$"),
        ("mean", scalars(1, 2), {"parties": 2}, "either the updates"),
        ("mean", scalars(1, 2), {"on_exit": "fail"}, "^on_exit does not apply"),
        ("mean", None, {"parties": 1000, "dim": 10**11}, "the limit"),
    ],
)
def test_bad_input_is_named(rule, updates, options, message):
    with pytest.raises(InputError, match=message):
        hushsum.simulate(rule, updates, **options)


def test_keywords_take_floats_numpy_numbers_and_units():
    usual = hushsum.plan("median", parties=1000, dim=7, faulty=100, bandwidth=1000, latency=200)
    assert usual["link"] | {"time_s": 0} == {"bits_per_s": 1e9, "latency_s": 0.2, "time_s": 0}
    spelled = {"dim": np.int8(7), "faulty": np.float32(100), "bandwidth": "1Gbit", "latency": "0.2s"}
    assert hushsum.plan("Median", parties=1e3, bits=None, **spelled) == usual
    with pytest.raises(InputError, match=r"^server_bandwidth 'fast' does not fit.*100Mbit"):
        hushsum.plan("mean", parties=3, dim=1, server_bandwidth="fast")
    with pytest.raises(InputError, match=r"^parties None does not fit"):
        hushsum.plan("mean", parties=None, dim=1)


def test_an_error_has_a_code_for_its_cause():
    with pytest.raises(InputError) as refusal:
        hushsum.simulate("mean", scalars(1, 2), weights=[0, 0])
    assert refusal.value.code == pickle.loads(pickle.dumps(refusal.value)).code == "no-weight"


def test_other_threads_run_meanwhile():
    seen, running = [], threading.Event()

    def watch():
        running.wait()
        while running.is_set():
            frame = sys._current_frames()[threading.main_thread().ident]
            seen.append((frame.f_code.co_name, frame.f_lasti))
            time.sleep(0.001)

    # With so long an interval, the watcher runs only while the main thread gives up the lock.
    interval, watcher = sys.getswitchinterval(), threading.Thread(target=watch)
    watcher.start()
    sys.setswitchinterval(100)
    try:
        running.set()
        hushsum.simulate("median", parties=5, dim=20_000)
    finally:
        running.clear()
        sys.setswitchinterval(interval)
        watcher.join()
    assert [name for name, _ in seen].count("simulate") > 1


def test_ctrl_c_ends_a_long_simulation(interrupt):
    interrupt('hushsum.simulate("median", parties=40, dim=2_000_000)')


def test_a_fork_works_or_says_why_not():
    updates = [np.ones(500_000, np.float32)] * 4
    hushsum.simulate("mean", updates)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(hushsum.plain, ("median", updates)).get(20).all()
        with pytest.raises(RuntimeError, match="spawn"):
            pool.apply_async(hushsum.simulate, ("mean", updates)).get(20)


def test_the_readme_example_runs_without_torch_or_flower():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    script = f"import sys; sys.modules.update(torch=None, flwr=None)\n{example}"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", example)


def test_a_plan_takes_a_base_and_counts_the_servers_link():
    base = {"w": np.ones(100_000, np.float32)}
    plain, based = hushsum.plan("mean", parties=3, like=base), hushsum.plan("mean", parties=3, base=base)
    run = hushsum.simulate("mean", [base] * 3, base=base).report
    assert based["bytes"]["party_max"] == pytest.approx(run["bytes"]["party_max"], rel=0.02)
    assert plain["with_base"]["party_max"] == pytest.approx(run["bytes"]["party_max"], rel=0.02)

    slow = hushsum.plan("mean", parties=7, dim=10**9)["link"]["time_s"]
    fast = hushsum.plan("mean", parties=7, dim=10**9, server_bandwidth="1Gbit")["link"]["time_s"]
    assert slow > 75 * 60 and slow == pytest.approx(7 * fast, rel=0.01)
