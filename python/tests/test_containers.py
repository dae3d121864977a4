import dataclasses
import gc
import weakref
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import hushsum
import numpy as np
import pytest
from hushsum import InputError
from hushsum._tensors import Form
from test_transport import run

RULES = pytest.mark.parametrize("rule", ["mean", "median"])

Moments = namedtuple("Moments", "count mu")
Empty = namedtuple("Empty", "")


@dataclasses.dataclass(frozen=True)
class Doubled:
    weight: np.ndarray

    def __post_init__(self):
        object.__setattr__(self, "weight", 2 * self.weight)


class AttributeDict(dict):
    def __init__(self, content):
        super().__init__(content)
        self.__dict__ = self


def nested(value):
    def array(dtype=np.float32):
        return np.full(2, value, dtype)

    state = OrderedDict(b=array(), a=array(np.float16))
    state._metadata = {"": {"version": 2}}
    return {
        "layer": [array(), array(np.int64)],
        "state": state,
        "optimizer": (Moments(np.int32(value), {1: array(), 0: array()}), Empty(), None),
        "numbers": (value, value / 2, True, [value, 2 * value], [[value / 2], [0.25]]),
        "empty": [{}, [], ()],
        "mappings": [
            MappingProxyType({("a", 1): array()}),
            UserDict(a=array()),
            defaultdict(list, a=array()),
        ],
        "classes": [Doubled(array()), AttributeDict({"weight": array()})],
    }


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, Doubled):
        assert_same(found.weight, expected.weight)
    elif hasattr(expected, "items"):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
        for attribute in ("_metadata", "default_factory", "weight"):
            assert_same(getattr(found, attribute, None), getattr(expected, attribute, None))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def names(update):
    return [name for name, *_ in Form(update).specs]


@RULES
def test_containers_come_back_with_their_nesting_and_types(rule):
    updates = [nested(value) for value in range(1, 6)]
    assert_same(hushsum.simulate(rule, updates).value, nested(3))
    assert_same(hushsum.plain(rule, updates, base=nested(1)), nested(3))
    assert hushsum.plan(rule, parties=5, like={"layer": nested(1)["layer"]})["update_bytes"] == 24


def test_parties_and_clients_keep_the_nesting(federation):
    file = federation("median", 4)
    keys = [file.with_name(f"party-{party}.key") for party in range(4)]

    def site(number):
        with hushsum.Party(file, key=keys[number]) as party:
            return party.aggregate(nested(number), id="one", base=nested(1))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(site, range(4)))
    assert_same(results, [hushsum.plain("median", map(nested, range(4)), base=nested(1), id="one")] * 4)

    aggregation = hushsum.Aggregation(file, id="two", like=nested(0))
    clients = {at: hushsum.Client(aggregation, nested(20 + min(at, 1)), key=keys[at]) for at in range(4)}
    assert_same(run(clients)[0].result().value, nested(21))


def test_names_are_those_of_files():
    one = np.ones(1)
    assert names(one) == ["arr_0"]
    assert names([one, 1.0]) == names(Moments(1, one)) == names([1.0, 2.0]) == ["arr_0", "arr_1"]
    assert names({"a.b": one, "['c']": one, "": one}) == ["a.b", "['c']", ""]
    assert names({"net": {"0.weight": one, 1: [one, None, Moments(1, [1, 2])]}}) == [
        "net.0.weight",
        "net.1.0",
        "net.1.2.count",
        "net.1.2.mu",
    ]


def test_names_do_not_collide():
    def update(value):
        return {"a.b": value, "a": {"b": 2 * value}, 1: 3 * value, "1": 4 * value, ("a", "b"): 5 * value}

    assert hushsum.plain("sum", [update(1), dict(reversed(update(2).items()))]) == update(3)
    with pytest.raises(InputError, match="two tensors would have the name"):
        hushsum.plain("sum", [update(1) | {"[1]": 6}] * 2)


def test_a_list_of_numbers_is_one_tensor():
    assert_same(hushsum.plain("mean", [{"w": [0, 2.5]}, {"w": np.array([1.0, 3.5])}]), {"w": [0.5, 3.0]})
    assert hushsum.plain("sum", [{"n": [2**60, 1]}, {"n": [1, 1]}]) == {"n": [2**60 + 1, 2]}
    for beyond in (2**63, [2**63, -1], -(2**63) - 1):
        with pytest.raises(InputError, match=r"'n'.*does not fit in int64"):
            hushsum.plain("mean", [{"n": beyond}] * 2)


def test_a_mapping_that_cannot_be_built_comes_back_as_a_dict(tmp_path):
    for party in range(2):
        np.savez(tmp_path / f"{party}.npz", a=np.full(2, party), b=np.full(2, 7))
    with np.load(tmp_path / "0.npz") as first, np.load(tmp_path / "1.npz") as second:
        assert_same(hushsum.plain("sum", [first, second]), {"a": np.full(2, 1), "b": np.full(2, 14)})


def test_a_form_keeps_no_tensor_alive():
    update = nested(1)
    kept = [update["layer"][0], update["state"]["a"], update["classes"][0].weight]
    form, kept = Form(update), list(map(weakref.ref, kept))
    del update
    gc.collect()
    assert form.specs
    assert [array() for array in kept] == [None] * 3


def test_what_cannot_be_taken_apart_is_named():
    endless, stale = [], Doubled(np.ones(1))
    endless.append(endless)
    vars(stale)["norm"] = 1
    for update, message in [
        (endless, "contains itself"),
        (stale, "'norm', which is none of its fields"),
        ({0.5: 1}, "keys must be strings, integers or tuples"),
        ({"a": [{1, 2}]}, r"'a\.0'.*set; give a list"),
        ((array for array in [np.ones(1)]), "generator; give a list"),
        ({"labels": ["flu", "cold"], "counts": np.ones(2)}, r"'labels\.0'.*text"),
        ({"z": 1j}, "complex"),
    ]:
        with pytest.raises(InputError, match=f"party 0: .*{message}"):
            hushsum.plain("mean", [update] * 2)
    with pytest.raises(InputError, match=r'party 2.*"a\.b" is missing'):
        hushsum.plain("mean", [{"a": {"b": b, "c": 1}} for b in (1, 2, None)])


@pytest.mark.parametrize("rule", ["mean", "median", "sum", "sign"])
def test_an_optimizer_loads_its_aggregated_state(rule):
    torch = pytest.importorskip("torch")

    def optimizer(gradient):
        model = torch.nn.Linear(2, 2)
        adam = torch.optim.Adam(model.named_parameters(), lr=1e-3)
        for parameter in model.parameters():
            parameter.grad = torch.full_like(parameter, gradient)
        adam.step()
        return adam

    states = [optimizer(gradient).state_dict() for gradient in range(1, 6)]
    value, loaded = hushsum.simulate(rule, states).value, optimizer(0)
    assert value["param_groups"] == states[0]["param_groups"]
    loaded.load_state_dict(value)
    expected = torch.full((2,), {"mean": 0.3, "median": 0.3, "sum": 1.5, "sign": 1.0}[rule])
    torch.testing.assert_close(loaded.state_dict()["state"][1]["exp_avg"], expected)


@RULES
def test_pytrees_come_back_as_jax_arrays(rule):
    jax = pytest.importorskip("jax")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class State:
        params: dict
        moments: tuple
        name: str = dataclasses.field(default="adam", metadata={"static": True})

    def state(value):
        kernel = jax.device_put(np.full((2, 3), value, jax.numpy.bfloat16), jax.devices()[0])
        count = jax.device_put(np.int32(value))
        return State(
            {"dense": {"kernel": kernel, "tied": kernel, "bias": None}}, (Moments(count, {}), Empty())
        )

    value = hushsum.simulate(rule, [state(value) for value in range(1, 6)]).value
    assert jax.tree.structure(value) == jax.tree.structure(state(3))
    assert value.params["dense"]["kernel"] is value.params["dense"]["tied"]
    for found, expected in zip(jax.tree.leaves(value), jax.tree.leaves(state(3)), strict=True):
        assert_same(found, expected)
        assert found.committed == expected.committed

    shapes = [jax.ShapeDtypeStruct((5,), np.float32)] * 2
    assert hushsum.plan(rule, parties=5, like=shapes)["dim"] == 10
    for update, message in [(shapes, "no values"), (jax.random.key(0), "random key")]:
        with pytest.raises(InputError, match=message):
            hushsum.plain(rule, [update] * 5)
