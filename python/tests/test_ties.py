import copy
from concurrent.futures import ThreadPoolExecutor

import hushsum
import numpy as np
import pytest
from hushsum import Aggregation, Client, Server
from test_transport import run

# The compact encoding and the bounded mean round at random, which would set two copies apart.
RULES = pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("sum", {}),
        ("mean", {}),
        ("mean", {"bits": 8, "range": 2}),
        ("median", {"bits": 6}),
        ("quantile", {"q": 0.7, "bits": 6}),
        ("sign", {}),
        ("bounded-mean", {}),
    ],
)


def untied(seed):
    embedding = np.random.default_rng(seed).uniform(-0.5, 0.5, (50, 4)).astype(np.float32)
    return {"embedding": embedding}


def tied(seed):
    model = untied(seed)
    return {"head": {"weight": model["embedding"][:]}} | model


def copied(model):
    return {"head": {"weight": model["embedding"].copy()}, "embedding": model["embedding"]}


def is_tied(model):
    return model["head"]["weight"] is model["embedding"]


@RULES
def test_a_tied_array_is_sent_once_and_comes_back_tied(rule, options):
    result = hushsum.simulate(rule, map(tied, range(5)), **options)
    alone = hushsum.simulate(rule, map(untied, range(5)), **options)
    assert is_tied(result.value)
    assert (result.report["dim"], result.report["bytes"]) == (200, alone.report["bytes"])
    assert is_tied(hushsum.plain(rule, [tied(seed) for seed in range(5)], base=copied(tied(9)), **options))
    assert hushsum.plan(rule, parties=5, like=tied(0), **options)["dim"] == 200


def test_only_the_same_values_at_the_same_place_are_tied():
    def views(grid):
        return [grid, grid.T, grid[0], grid[1], grid[:, 0], grid.view(np.uint64), grid.view(">i8"), 7, 7]

    grid = np.array([[1, 2], [3, 4]])
    result = hushsum.simulate("median", [views(grid)] * 4)
    assert result.report["dim"] == 24
    np.testing.assert_equal(result.value, views(grid))


def test_parties_that_do_not_tie_keep_their_two_values():
    one = np.ones(2)
    value = hushsum.plain("mean", [[one, one], [np.ones(2), np.full(2, 3.0)]])
    assert [array.tolist() for array in value] == [[1, 1], [2, 2]]


def test_clients_may_bring_copies_of_tied_tensors(federation):
    file = federation("mean", 3, "--bits", 8, "--range", 1)
    keys = [file.with_name(f"party-{party}.key") for party in range(3)]
    aggregation, updates = Aggregation(file, id="one", like=tied(9)), [copied(tied(0)), tied(1), tied(2)]
    clients = {party: Client(aggregation, updates[party], key=keys[party]) for party in range(3)}
    assert is_tied(run(clients | {3: Server(aggregation)})[3].result().value)


def test_one_placeholder_may_stand_for_several_tensors(federation):
    file = federation("mean", 3)
    aggregation = Aggregation(file, id="one", like=[np.zeros(1)] * 2)
    clients = {
        party: Client(
            aggregation, [np.ones(1), np.full(1, party * 2.0)], key=file.with_name(f"party-{party}.key")
        )
        for party in range(3)
    }
    assert run(clients | {3: Server(aggregation)})[3].result().value == [1, 2]


def test_parties_tie_on_a_base_that_was_cloned(federation):
    file = federation("bounded-mean", 4)

    def site(number):
        with hushsum.Party(file, key=file.with_name(f"party-{number}.key")) as party:
            value = party.aggregate(tied(number), id="one", base=copied(tied(9)))
            return is_tied(value), party.report["dim"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(site, range(4))) == [(True, 200)] * 4


@pytest.fixture(scope="module")
def gpt2():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=8, n_layer=1, n_head=2)

    def build(seed, device="cpu"):
        torch.manual_seed(seed)
        with torch.device(device):
            return transformers.GPT2LMHeadModel(config)

    return build


@RULES
def test_a_transformer_stays_tied(gpt2, rule, options):
    model = gpt2(9)
    base = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    states = [copy.deepcopy(gpt2(seed).state_dict()) for seed in range(5)]
    result = hushsum.simulate(rule, states, base=base, **options)
    assert result.value["lm_head.weight"] is result.value["transformer.wte.weight"]
    assert result.report["dim"] == model.num_parameters()
    model.load_state_dict(result.value)
    assert all(tensor.equal(result.value[name]) for name, tensor in model.state_dict().items())


def test_a_model_on_the_meta_device_describes_an_aggregation(gpt2, federation):
    like, file = gpt2(0, "meta").state_dict(), federation("mean", 3)
    assert hushsum.plan("mean", parties=3, like=like)["dim"] == gpt2(0).num_parameters()
    aggregation, states = Aggregation(file, id="one", like=like), [gpt2(at).state_dict() for at in range(3)]
    clients = {at: Client(aggregation, states[at], key=file.with_name(f"party-{at}.key")) for at in range(3)}
    value = run(clients | {3: Server(aggregation)})[3].result().value
    assert all(tensor.equal(value[name]) for name, tensor in hushsum.plain("mean", states).items())
