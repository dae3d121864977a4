"""Writes the command's test files with NumPy and the safetensors package.

Every fixture that loads holds the values 0 to 23 in the shape (2, 3, 4); a bool tensor says which are odd.
"""

import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent.parent / "crates/cli/tests/cli/fixtures"
VALUES = np.arange(24).reshape(2, 3, 4)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [np.dtype(dtype) for dtype in [*INTEGERS, "float16", ml_dtypes.bfloat16, "float32", "float64"]]


def main() -> None:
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
