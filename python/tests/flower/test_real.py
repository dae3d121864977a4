"""examples/flower on the real thing. These need flwr[simulation], torch and scikit-learn."""

import hashlib
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from flower_local import cluster
from flwr.cli.build import build_fab_from_disk

pytestmark = pytest.mark.real_flower

ROOT = Path(__file__).parents[3]
APP = ROOT / "examples/flower"


@pytest.fixture(autouse=True)
def only_loopback():
    up = [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]
    assert not up, "Ray listens on every interface: run these in a network namespace, as .ci/full does"


def finish(running):
    running.processes["run"].wait(1200)
    log = running.log("run")
    print(log)
    return log, [float(found) for found in re.findall(r"MetricRecord: \{'accuracy': ([\d.]+)", log)]


@pytest.mark.parametrize(("rule", "learns"), [("median", True), ("mean", False)])
def test_poison_under_ray(tmp_path, rule, learns):
    with cluster(tmp_path, nodes=None) as running:
        simulated = ("--federation-config", "num-supernodes=5 client-resources-num-cpus=1")
        running.run(APP, f'rule="{rule}" rounds=2 poisoned=1', *simulated)
        log, accuracies = finish(running)
    assert log.count(f"the {rule} of 5 of 5 nodes") == 2
    assert (accuracies[-1] > 0.7) == learns


OWN_STRATEGY = """
import torch

class FedAvg(FedAvg):
    def aggregate_train(self, number, replies):
        arrays, metrics = super().aggregate_train(number, replies)
        state = arrays.to_torch_state_dict()
        torch.save(state, "{folder}/round-%d.pt" % number)
        (torch.ones(500, 500) @ torch.ones(500, 500)).sum()
        return arrays, metrics
"""


def test_a_strategy_of_ones_own_is_tried_beside_rays_threads(tmp_path):
    app, saved = shutil.copytree(APP, tmp_path / "app"), tmp_path / "saved"
    saved.mkdir()
    with (app / "digits/server_app.py").open("a") as file:
        file.write(OWN_STRATEGY.format(folder=saved))
    with cluster(tmp_path, nodes=None) as running:
        simulated = ("--federation-config", "num-supernodes=3 client-resources-num-cpus=1")
        running.run(app, 'rule="mean" rounds=2 nodes=4', *simulated)
        log, _ = finish(running)
    assert (log.count("the mean of 3 of 3 nodes"), "could not be tried" in log) == (2, False)
    assert sorted(path.name for path in saved.iterdir()) == ["round-1.pt", "round-2.pt"]


def test_a_mean_on_a_superlink_survives_a_killed_node(tmp_path):
    with cluster(tmp_path, nodes=5, init="--rule mean") as running:
        running.run(APP, f'federation="{tmp_path}/federation.toml" rounds=2')
        # Its keys and shares are out, so the others hold masks that must be removed.
        running.wait_for("node-4", "Sent successfully", times=2)
        running.kill("node-4")
        log, accuracies = finish(running)
    assert "the mean of 4 of 5 nodes" in log
    assert log.count("the mean of 4 of") == 2
    assert accuracies[-1] > 0.7


def test_a_median_on_a_superlink_leaves_a_killed_node_out_of_the_next_round(tmp_path):
    with cluster(tmp_path, nodes=5, init="--rule median --bits 8 --range 0.5 --clip") as running:
        running.run(APP, f'federation="{tmp_path}/federation.toml" rounds=2')
        # By then it is in the first of two wide steps.
        running.wait_for("node-4", "Sent successfully", times=6)
        running.kill("node-4")
        log, accuracies = finish(running)
    assert re.search("round 1 failed.*left in mid-search", log)
    assert "the median of 4 of 4 nodes" in log
    assert accuracies[-1] > 0.4


def test_a_site_can_pin_the_app(tmp_path):
    app, signers = ROOT / "bench/flower", tmp_path / "signers.yaml"
    signers.write_text(
        "reviewer: 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINdamAGCsQq31Uv+08lkBzoO4XLz2qYjJa8CGmj3B1Ea'"
    )
    hashes = {"reviewed": hashlib.sha256(build_fab_from_disk(app)).hexdigest(), "other": "0" * 64}
    with cluster(tmp_path, nodes=0) as running:
        running.start_node("signed", "--trusted-entities", signers)
        for name, reviewed in hashes.items():
            port = running.start_node(name, "--isolation", "process")
            running.wait_for(name, "SuperNode ID")
            executor = [sys.executable, "-m", "hushsum.flower.superexec", reviewed, "--insecure"]
            running.start(f"{name}-executor", *executor, "--runtime-api-address", f"127.0.0.1:{port}")
        running.run(app, "nodes=3 dim=1")
        running.wait_for("signed", "could not be verified")
        running.wait_for("other-executor", "is not the reviewed one")
        running.wait_for("reviewed", "Sent successfully")
        # The node that refuses has replied, and has taken the next message.
        running.wait_for("other", "Sent successfully", times=2)
        assert "raised an exception" not in running.log("reviewed-executor")
        assert ["Successfully installed" in running.log(f"{name}-executor") for name in hashes] == [
            True,
            False,
        ]
