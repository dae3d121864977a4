"""Images and labels from IDX files, and their uneven split among parties."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_UNSIGNED_BYTES = b"\0\0\x08"

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]


class DataError(ValueError):
    """A folder does not hold a data set."""


@dataclass(frozen=True)
class Examples:
    images: Floats
    labels: Indices


@dataclass(frozen=True)
class Dataset:
    train: Examples
    test: Examples
    classes: int


def load(folder: Path) -> Dataset:
    """Reads the four files of MNIST's layout, and scales the pixels to mean 0 and deviation 1."""
    train, test = _examples(folder, "train"), _examples(folder, "t10k")
    if train.images.shape[1] != test.images.shape[1]:
        raise DataError(f"the training and test images in {folder} differ in size")
    mean, deviation = train.images.mean(), train.images.std() or 1
    for images in train.images, test.images:
        images -= mean
        images /= deviation
    return Dataset(train, test, classes=int(max(train.labels.max(), test.labels.max())) + 1)


def split(labels: Indices, parties: int, alpha: float, rng: np.random.Generator) -> list[Indices]:
    """Deals out each class in shares drawn from Dirichlet(alpha). A small alpha gives a party few classes."""
    if parties > len(labels):
        raise DataError(f"{len(labels)} examples are too few for {parties} parties")
    owners = np.empty(len(labels), np.intp)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        owners[members] = rng.choice(parties, len(members), p=rng.dirichlet(np.full(parties, alpha)))
    # Nobody is left without an example.
    owners[rng.choice(len(labels), parties, replace=False)] = np.arange(parties)
    return [np.flatnonzero(owners == party) for party in range(parties)]


def _examples(folder: Path, part: str) -> Examples:
    images, labels = _read_idx(folder, f"{part}-images", axes=3), _read_idx(folder, f"{part}-labels", axes=1)
    if len(images) != len(labels) or images.size == 0:
        raise DataError(f"{folder} has {len(images)} {part} images and {len(labels)} labels")
    return Examples(images.reshape(len(images), -1).astype(np.float32), labels.astype(np.intp))


def _read_idx(folder: Path, name: str, axes: int) -> NDArray[np.uint8]:
    # The files go round as NAME-idx3-ubyte and NAME.idx3-ubyte, with or without .gz.
    paths = [folder / f"{name}{joint}idx{axes}-ubyte{end}" for joint in "-." for end in ("", ".gz")]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise DataError(
            f"there is no {paths[0]} or {paths[1].name}; "
            "install Debian's dataset-fashion-mnist, or give a folder of IDX files with --data"
        )
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    start = 4 + 4 * axes
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    if content[:4] != _UNSIGNED_BYTES + bytes([axes]) or len(content) != start + math.prod(shape):
        raise DataError(f"{path} is not a whole IDX file of unsigned bytes with {axes} axes")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
