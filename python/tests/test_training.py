"""examples/robust_training, on a small data set that the tests write as IDX files."""

import gzip
import json
import subprocess
import sys

import attacks
import dataset
import hushsum
import numpy as np
import pytest
import rules
import train as command
from model import Perceptron
from training import Settings, Training, train

SMALL = {"parties": 7, "attackers": 2, "hidden": 16, "batch": 16, "alpha": 10}


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def write(folder):
    """Ten classes of 6 by 6 pixels, each a pattern under noise."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(64, 192, (10, 6, 6))
    for part, count in ("train", 2000), ("t10k", 500):
        labels = rng.integers(10, size=count)
        images = (patterns[labels] + rng.normal(0, 40, (count, 6, 6))).clip(0, 255)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{part}-labels.idx1-ubyte").write_bytes(idx(labels))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("idx"))


@pytest.fixture(scope="module")
def data(folder):
    return dataset.load(folder)


def run(folder, *options):
    small = [f"--{name}={value}" for name, value in SMALL.items()]
    line = [sys.executable, command.__file__, "--data", folder, *small, *options]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)


def test_the_median_learns_where_the_mean_does_not(folder):
    """Through the real protocols, as a user runs it."""
    attack = ["--attack=ipm", "--steps=30", "--learning-rate=0.5", "--json"]
    median = json.loads(run(folder, *attack, "--rule=median", "--bits=2", "--range=0.1").stdout)
    mean = json.loads(run(folder, *attack, "--rule=mean").stdout)
    assert median["accuracy"] > 0.7
    assert median["protocol"]["bytes_total"] > 0
    assert mean["peak_accuracy"] < 0.3


@pytest.mark.parametrize("attack", attacks.NAMES)
def test_the_median_withstands_each_attack(data, attack):
    settings = Settings(**SMALL, attack=attack, steps=80, learning_rate=0.5, plain=True)
    assert train(settings, data)["accuracy"] > 0.8


@pytest.mark.parametrize(
    "rule",
    [
        {"rule": "median"},
        {"rule": "median", "bits": 10},
        {"rule": "median", "bits": 8, "range": 0.05},
        *({"rule": name} for name in ("mean", "sign")),
        *({"rule": name, "range": 0.01} for name in ("bounded-mean", "clip-to-previous", "clip-to-median")),
    ],
    ids=str,
)
def test_plain_training_equals_the_real_protocol_bit_for_bit(data, rule):
    real, plain = (
        Training(Settings(**SMALL, **rule, attack="alie", plain=plain), data) for plain in (False, True)
    )
    for _ in range(2):
        real.step(0.1)
        plain.step(0.1)
        assert real.aggregate.any()
        assert real.aggregate.tobytes() == plain.aggregate.tobytes()
    assert real.protocol.cost["bytes_total"] > 0 == plain.protocol.cost["bytes_total"]


def test_attackers_that_cheat_in_the_protocol_are_left_out(data):
    run = Training(Settings(**SMALL, attack="ipm", cheat="non-bits", rule="sign"), data)
    run.step(0.1)
    assert run.protocol.excluded == {5, 6}
    assert np.array_equal(run.aggregate > 0, np.median(run.momenta, axis=0) > 0)


def test_the_gradient_is_that_of_the_loss():
    rng = np.random.default_rng(0)
    model = Perceptron(5, 4, 3, rng)
    model.parameters = model.parameters.astype(np.float64)
    images, labels = rng.normal(size=(2, 6, 5)), rng.integers(3, size=(2, 6))

    def loss(parameters, party):
        inner, inner_bias, outer, outer_bias = np.split(parameters, [20, 24, 36])
        hidden = np.maximum(images[party] @ inner.reshape(4, 5).T + inner_bias, 0)
        logits = hidden @ outer.reshape(3, 4).T + outer_bias
        return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[range(6), labels[party]])

    for party, gradient in enumerate(model.gradients(images, labels, 1)):
        nudged = [loss(model.parameters + nudge, party) for nudge in 1e-7 * np.eye(39)]
        assert gradient == pytest.approx((np.array(nudged) - loss(model.parameters, party)) / 1e-7, abs=1e-5)


@pytest.mark.parametrize("name", ["ipm", "alie"])
def test_a_tuned_attack_takes_the_strength_that_hurts_most(name):
    rng = np.random.default_rng(0)
    honest = rng.normal(1, 2, (9, 50)).astype(np.float32)
    mean, deviation = honest.mean(axis=0), honest.std(axis=0)
    forgery = attacks.FORGERIES[name]
    vectors = [-tau * mean if name == "ipm" else mean + tau * deviation for tau in forgery.strengths]

    def filtered_mean(updates, _):
        # It ignores the attackers from their third strength on.
        limit = np.tile(np.abs(vectors[1] - mean), len(vectors)) * 1.01
        centre = np.mean(updates[:9], axis=0)
        return np.where(np.abs(updates[-1] - centre) <= limit, np.mean(updates, axis=0), centre)

    forged, strength = attacks.forge(forgery, honest, 3, filtered_mean, rng)
    assert strength == forgery.strengths[1]
    assert forged == pytest.approx(vectors[1], abs=1e-4)


def test_the_trimmed_mean_drops_both_ends():
    updates = np.random.default_rng(0).normal(size=(9, 2500)).astype(np.float32)
    expected = np.sort(updates, axis=0)[2:7].mean(axis=0)
    assert rules.trimmed_mean(list(updates), 2) == pytest.approx(expected, abs=1e-6)


def test_a_small_alpha_gives_each_party_few_classes():
    labels = np.arange(5000) % 10
    for alpha, low, high in (0.01, 0.7, 1), (100, 0.1, 0.2):
        shards = dataset.split(labels, 30, alpha, np.random.default_rng(0))
        assert sorted(np.concatenate(shards)) == list(range(5000))
        assert low < np.mean([np.bincount(labels[shard]).max() / len(shard) for shard in shards]) <= high


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("train-images-idx3-ubyte.gz", lambda content: content[:-9], "cannot read"),
        ("t10k-labels.idx1-ubyte", lambda content: content[:-1], "not a whole IDX file"),
        ("t10k-labels.idx1-ubyte", lambda _: b"", "not a whole IDX file"),
        ("t10k-labels.idx1-ubyte", lambda _: idx(np.zeros(3)), "500 t10k images and 3 labels"),
        ("t10k-images-idx3-ubyte.gz", lambda _: gzip.compress(idx(np.zeros((500, 2, 2)))), "differ in size"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, damage, cause):
    path = write(tmp_path) / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dataset.DataError, match=cause):
        dataset.load(tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--data=nowhere", "dataset-fashion-mnist"),
        ("--alpha=nan", "not a positive number"),
        ("--attackers=7", "fewer than --parties"),
        ("--attackers=3", "faulty"),
        ("--rule=trimmed-mean", "add --plain"),
        ("--cheat=lies --plain", "real protocol"),
        ("--cheat=unheard-of", "unheard-of"),
    ],
)
def test_bad_options_get_a_reason(folder, options, cause, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train.py", f"--data={folder}", "--parties=7", *options.split()])
    with pytest.raises(SystemExit, match="2"):
        command.main()
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "float64"])
@pytest.mark.parametrize("parties", [4, 33, 260])
def test_the_plain_median_is_numpys(dtype, parties):
    updates = np.random.default_rng(0).normal(0, 20, (parties, 1100)).astype(dtype)
    median, ordered = hushsum.plain("median", updates), np.sort(updates, axis=0)
    assert np.all((median == ordered[parties // 2]) | (median == ordered[(parties - 1) // 2]))
