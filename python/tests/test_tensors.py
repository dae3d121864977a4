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


def test_a_generator_may_reuse_its_array():
    def updates(array=np.zeros(1)):  # noqa: B008
        for array[0] in (1, 2, 6):
            yield array

    assert hushsum.simulate("mean", updates()).value == 3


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

    tied = torch.ones(2)
    value = hushsum.plain("mean", [[tied, tied], [torch.ones(2), torch.full((2,), 3.0)]])
    assert [tensor.tolist() for tensor in value] == [[1, 1], [2, 2]]
    for bad in (torch.nn.Linear(1, 1), torch.ones(1, device="meta"), torch.ones(1, dtype=torch.float8_e5m2)):
        with pytest.raises(hushsum.InputError, match="party 0"):
            hushsum.plain("mean", [bad, bad])
