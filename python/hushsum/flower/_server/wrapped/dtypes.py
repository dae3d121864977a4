"""Takes a model of any dtypes through a strategy, whose arithmetic is that of floats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._common.model import Model

Tensor = NDArray[Any]

EXACT_INTEGERS = 2**53
"""A float64 holds every integer up to here."""


def widened(model: Model) -> Model:
    """In its own dtype a strategy's arithmetic would wrap an integer, and overflow a float16."""
    return {name: _widened(tensor) for name, tensor in model.items()}


class Casts:
    """Gives a strategy's models the dtypes of the global model, and undoes what its floats did to them."""

    def __init__(self) -> None:
        self._moved: set[str] = set()

    def narrowed(
        self,
        output: Model,
        base: Model,
        aggregate: Model,
        weight: int,
        *,
        is_deterministic: bool,
        is_noisy: bool,
    ) -> Model:
        """The `output` of a strategy that was given the `aggregate`, widened, as a reply of this `weight`.

        Only if the strategy is known to be deterministic may the aggregate's exact values stand in for its
        output. Otherwise they could get past noise that is smaller than the spacing of large floats.
        """
        self._moved |= {name for name in base if not np.array_equal(aggregate[name], base[name])}
        model = dict(output)
        for name, old in base.items():
            if name not in output or output[name].shape != old.shape:
                continue
            is_float, given = old.dtype.kind == "f", _widened(aggregate[name])
            # Noise would spoil a mask or an index, and without noise they would give the nodes away.
            if (is_noisy and not is_float) or (is_deterministic and name not in self._moved):
                model[name] = old
            elif is_deterministic and np.array_equal(output[name], given):
                model[name] = aggregate[name]
            else:
                with np.errstate(all="ignore"):
                    # Some legacy strategies multiply their one reply by its weight, and divide it again.
                    new = np.where(output[name] == given * weight / weight, given, output[name])
                    model[name] = _floats(new, old) if is_float else _integers(new, old)
        return model


def _widened(tensor: Tensor) -> Tensor:
    return tensor.astype(
        np.result_type(tensor, np.float32) if tensor.dtype.kind == "f" else np.float64, copy=False
    )


def _floats(new: Tensor, old: Tensor) -> Tensor:
    """A step stops at the end of the dtype, and a frozen infinity, as in an attention mask, stays."""
    most = np.finfo(old.dtype).max
    new = np.where(np.isfinite(new), new.clip(-most, most), new)
    return np.where(np.isfinite(old), new, old).astype(old.dtype)


def _integers(new: Tensor, old: Tensor) -> Tensor:
    """The nearest integers in the dtype. Where a float is too coarse, its distance from `old` counts."""
    new = np.rint(np.where(np.isnan(new), old, new).astype(np.float64))
    lowest, highest = (0, 1) if old.dtype.kind == "b" else (np.iinfo(old.dtype).min, np.iinfo(old.dtype).max)
    integers = np.asarray(new.clip(max(lowest, -EXACT_INTEGERS), min(highest, EXACT_INTEGERS))).astype(
        old.dtype
    )
    if highest > EXACT_INTEGERS:
        large = np.abs(new) >= EXACT_INTEGERS
        pairs = zip(old[large].tolist(), new[large].clip(-(2.0**65), 2.0**65).tolist(), strict=True)
        integers[large] = [min(max(was + int(now) - int(float(was)), lowest), highest) for was, now in pairs]
    return integers
