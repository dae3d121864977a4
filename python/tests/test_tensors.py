import copy
from collections import OrderedDict

import hushsum
import ml_dtypes
import numpy as np
import pytest

RULES = pytest.mark.parametrize("rule", ["mean", "median"])


def awkward(value):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3) * value
    return {
        "z-counter": np.array(100 * value),
        "empty": np.zeros((0, 2), np.float32),
        "fortran": np.asfortranarray(grid),
        "strided": grid[::-1, ::2],
        "one-strided": grid[:1, 1],
        "big-endian": grid.astype(">f8"),
        "broadcast": np.broadcast_to(np.int8(value), (2, 2)),
        "bool": np.array([True, False]),
        "half": grid.astype(np.float16),
        "brain": grid.astype(ml_dtypes.bfloat16),
    }


@RULES
def test_arrays_come_back_as_they_were(rule):
    updates = [awkward(value) for value in (1, 2, 3, 4, 5)]
    updates[2] = dict(reversed(updates[2].items()))
    value = hushsum.simulate(rule, updates).value
    assert list(value) == list(updates[0])
    for name, expected in awkward(3).items():
        np.testing.assert_array_equal(value[name], expected, strict=True)
        assert value[name].flags.writeable


@pytest.mark.parametrize("container", [list, tuple])
def test_a_sequence_keeps_its_order(container):
    updates = [container(np.full(index, value) for index in range(12)) for value in (1.0, 3.0)]
    value = hushsum.simulate("mean", updates).value
    assert type(value) is container
    assert [array.tolist() for array in value] == [[2.0] * index for index in range(12)]


@pytest.mark.parametrize("lazily", [iter, lambda sites: sites])
def test_updates_may_be_trained_one_after_another_in_the_bases_array(lazily):
    model = np.array([10.0])

    class Sites:
        def __iter__(self):
            for model[0] in (11, 12, 16):
                yield model

    assert hushsum.simulate("sum", lazily(Sites()), base=model).value == 19


def test_bfloat16_is_read_as_numpy_saved_it(tmp_path):
    np.save(tmp_path / "saved.npy", np.array([1.5], ml_dtypes.bfloat16))
    assert hushsum.plain("sum", [np.load(tmp_path / "saved.npy")] * 2).view(ml_dtypes.bfloat16) == 3


def test_state_dicts_of_one_model_that_trained_on_are_refused():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1)

    def trained(value):
        for parameter in model.parameters():
            parameter.data.fill_(value)
        return model.state_dict()

    for take in (trained, lambda value: [tensor.numpy() for tensor in trained(value).values()]):
        with pytest.raises(hushsum.InputError, match="parties 0 and 1 are views of one model"):
            hushsum.simulate("mean", [take(value) for value in (1, 2, 6)])
    with pytest.raises(hushsum.InputError, match="views of one model"):
        hushsum.plain("mean", {site: trained(site) for site in (1, 2, 6)}.values())
    copies = [copy.deepcopy(trained(value)) for value in (1, 2, 6)]
    for updates in ([trained(3)] * 3, copies, map(trained, (1, 2, 6))):
        assert hushsum.plain("mean", updates)["bias"] == 3


@RULES
def test_state_dicts_come_back_as_they_were(rule):
    torch = pytest.importorskip("torch")

    def model(value):
        net = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 3))
        net[2].weight = net[0].weight
        for tensor in net.to(torch.bfloat16).state_dict().values():
            tensor.fill_(value)
        return net

    value = hushsum.simulate(rule, [model(value).state_dict(keep_vars=True) for value in range(1, 6)]).value
    expected = model(3).state_dict()
    assert isinstance(value, OrderedDict)
    assert value._metadata == expected._metadata
    assert value["0.weight"] is value["2.weight"]
    torch.testing.assert_close(value, expected, rtol=0, atol=0)
    model(0).load_state_dict(value)


def test_awkward_tensors():
    torch = pytest.importorskip("torch")

    def tensors(value):
        grid = torch.arange(6.0).reshape(2, 3).mul(value).requires_grad_()
        brain = grid.bfloat16()
        return [
            grid.T,
            brain.T,
            brain[:1, 1],
            brain[0, 0],
            brain[:0],
            (grid * 2)[:, ::2],
            grid > 0,
            grid.to_sparse(),
            grid.detach().to_sparse_csr(),
        ]

    value = hushsum.simulate("mean", [tensors(1), tensors(3)]).value
    torch.testing.assert_close(value, [tensor.detach().to_dense() for tensor in tensors(2)], rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_tensors_that_are_not_plain_numbers_are_refused():
    torch = pytest.importorskip("torch")
    one = torch.ones(1)
    for bad, message in [
        (torch.nn.Linear(1, 1), "give its state_dict"),
        (torch.nn.LazyLinear(1).state_dict(), "uninitialized"),
        (one.to("meta"), "meta device"),
        (one.to(torch.float8_e5m2), "Float8"),
        (torch.quantize_per_tensor(one, 0.1, 0, torch.qint8), "dequantize"),
        (torch.masked.masked_tensor(one, one < 0), "subclass"),
        (torch.nested.nested_tensor([one, torch.ones(2)]), "cannot be used"),
    ]:
        with pytest.raises(hushsum.InputError, match=f"party 0.*{message}"):
            hushsum.plain("mean", [bad, bad])
