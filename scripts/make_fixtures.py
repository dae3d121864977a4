"""Writes the command's test files with NumPy, PyTorch and the safetensors package.

Every fixture that loads holds the values 0 to 23 in the shape (2, 3, 4); a bool tensor says which are odd.
The tests say what else the checkpoints hold.
"""

import argparse
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent.parent / "crates/cli/tests/cli/fixtures"
VALUES = np.arange(24).reshape(2, 3, 4)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [np.dtype(dtype) for dtype in [*INTEGERS, "float16", ml_dtypes.bfloat16, "float32", "float64"]]


def save_checkpoints() -> None:
    values = torch.arange(24).reshape(2, 3, 4)
    tensors = OrderedDict((dtype.name, values.to(getattr(torch, dtype.name))) for dtype in DTYPES)
    tensors["bool"] = values % 2 == 1
    torch.save(tensors, FOLDER / "dtypes.pt")
    torch.save(tensors, FOLDER / "protocol-5.pt", pickle_protocol=5)
    torch.save(tensors, FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)

    single = values.float()
    shared, marked = torch.stack([single + 100, single]), single.clone()
    vars(marked)["note"] = "an attribute"
    views = {
        "offset": shared[1],
        "tied": shared[1],
        "flat": shared[1].flatten(),
        "permuted": single.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        "stepped": single.bfloat16().repeat_interleave(2, dim=2)[:, :, ::2],
        "parameter": torch.nn.Parameter(single.clone()),
        "marked": marked,
        "expanded": torch.arange(3).expand(2, 3),
        "scalar": values[1, 2, 3],
        "empty": single[:0],
    }
    torch.save(views, FOLDER / "views.pt")
    torch.save(single, FOLDER / "tensor.pt")
    torch.save([single, values], FOLDER / "list.pt")

    model = torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6, bias=False))
    model[0].weight = model[1].weight = torch.nn.Parameter(single.reshape(6, 4).clone())
    optimizer = torch.optim.Adam(model.parameters(), lr=0)
    model(torch.tensor([0])).sum().backward()
    optimizer.step()
    state = model.state_dict()
    rest = {"optimizer": optimizer.state_dict(), "args": argparse.Namespace(lr=0.1), "best": np.float64(0.5)}
    torch.save({"epoch": 3, "state_dict": state, **rest}, FOLDER / "training.pt")
    torch.save({"model": state, "ema": state}, FOLDER / "two-models.pt")
    torch.save(model, FOLDER / "module.pt")
    torch.save({"w": single.to_sparse()}, FOLDER / "sparse.pt")
    torch.save({"w": single.to(torch.complex64)}, FOLDER / "complex.pt")
    torch.save({"w": single._neg_view()}, FOLDER / "negated.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(single, FOLDER / "no-checksums.pt")


def main() -> None:
    save_checkpoints()
    tensors: dict[str, Any] = {dtype.name: VALUES.astype(dtype) for dtype in DTYPES}
    tensors["bool"] = VALUES % 2 == 1
    save_file(tensors, FOLDER / "dtypes.safetensors", metadata={"format": "pt"})
    np.savez(FOLDER / "dtypes.npz", **tensors)
    np.savez_compressed(FOLDER / "deflated.npz", **tensors)

    fortran: dict[str, Any] = {name: np.asfortranarray(array) for name, array in tensors.items()}
    np.savez_compressed(FOLDER / "fortran.npz", **fortran)
    swapped: dict[str, Any] = {
        name: array.byteswap().view(array.dtype.newbyteorder(">")) for name, array in fortran.items()
    }
    np.savez_compressed(FOLDER / "big-endian.npz", **swapped)

    # With these limits, a small archive gets the records of one above 4 GiB.
    vars(zipfile).update(ZIP64_LIMIT=0, ZIP_FILECOUNT_LIMIT=0)
    np.savez(FOLDER / "zip64.npz", **tensors)

    single = tensors["float32"]
    for major in (1, 2, 3):
        with (FOLDER / f"version-{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, single, version=(major, 0))
    np.save(FOLDER / "strided.npy", np.repeat(single, 2, axis=2)[:, :, ::2])
    np.save(FOLDER / "big-endian.npy", single.astype(">f4"))
    np.save(FOLDER / "objects.npy", np.array({"weight": 1.0}))
    np.save(FOLDER / "complex.npy", np.zeros(2, "complex64"))
    np.save(FOLDER / "structured.npy", np.zeros(2, [("a", "f4"), ("b", "i4")]))


if __name__ == "__main__":
    main()
