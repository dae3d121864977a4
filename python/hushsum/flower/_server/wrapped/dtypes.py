"""Casts the aggregate to floats for the strategy, and the strategy's output back to the model's dtypes."""

import numpy as np

from ..._common.model import Model, Tensor
from . import checks

EXACT_INTEGERS = 2**53
"""A float64 holds every integer up to here."""


def widened(model: Model) -> Model:
    """In its own dtype a strategy's arithmetic would wrap an integer, and overflow a float16."""
    return {name: _widened(tensor) for name, tensor in model.items()}


class DtypeRestorer:
    """Remembers which tensors the nodes have ever changed, so that frozen ones stay exactly as they are."""

    def __init__(self) -> None:
        self._changed: set[str] = set()

    def restore(self, strategy: object, output: Model, base: Model, aggregate: Model, weight: int) -> Model:
        """Casts back the `output` of a strategy that was given the widened `aggregate` and this `weight`.

        The aggregate's exact values replace the output only if the strategy is known to add no noise. Noise
        can be too small to change a large float, and the exact integer would then reveal what it should hide.
        """
        is_deterministic, is_noisy = checks.is_deterministic(strategy), checks.adds_noise(strategy)
        self._changed |= {name for name in base if not np.array_equal(aggregate[name], base[name])}
        model = dict(output)
        for name, old in base.items():
            if name not in output or output[name].shape != old.shape:
                continue
            is_float, given = old.dtype.kind == "f", _widened(aggregate[name])
            # Under noise an integer tensor keeps its old value: noise would spoil a mask or an index, and the
            # exact aggregate would get round the noise.
            if (is_noisy and not is_float) or (is_deterministic and name not in self._changed):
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
    """Clamps to the dtype's range. An infinity in the global model, as in an attention mask, stays."""
    most = np.finfo(old.dtype).max
    new = np.where(np.isfinite(new), new.clip(-most, most), new)
    return np.where(np.isfinite(old), new, old).astype(old.dtype)


def _integers(new: Tensor, old: Tensor) -> Tensor:
    """Rounds and clamps. A value too large to be exact as a float is taken as a change from `old`."""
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
