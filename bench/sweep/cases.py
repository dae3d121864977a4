"""The rules, the base case, and what each axis changes in it."""

from dataclasses import dataclass
from typing import Any

SEARCH = {"bits": 8, "range": 1}

# Each column's rule and settings.
RULES: dict[str, tuple[str, dict[str, Any]]] = {
    "sum": ("sum", {}),
    "mean": ("mean", {}),
    "compact mean": ("mean", {"bits": 16, "range": 1}),
    "median": ("median", SEARCH),
    "quantile": ("quantile", {"q": 0.35, **SEARCH}),
    "sign": ("sign", {}),
    "bounded mean": ("bounded-mean", SEARCH),
}
SUMS = ("mean", "compact mean")
COMMITTEES = ("median", "sign", "bounded mean")
# The sum and the quantile run the code of the mean and the median, so the long cases leave them out.
DISTINCT = SUMS + COMMITTEES


@dataclass(frozen=True)
class Case:
    way: str = "rust"
    parties: int = 5
    values: int = 10**6
    tensors: int = 1
    dtype: str = "float32"
    simd: str = ""
    faults: tuple[str, ...] = ()
    rules: tuple[str, ...] = tuple(RULES)


FLOATS = ["float16", "bfloat16", "float64"]
INTEGERS = ["bool", *(f"{kind}{bits}" for bits in (8, 16, 32, 64) for kind in ("int", "uint"))]

AXES: dict[str, dict[str, Case]] = {
    "base": {"**The base case**": Case()},
    "ways": {
        "The command line": Case("command"),
        "Python": Case("python"),
        "The network": Case("network"),
        "Flower": Case("flower"),
    },
    "values": {
        "1 value": Case(values=1),
        "1,000 values": Case(values=1000),
        "5,000 tensors of 200 values": Case(tensors=5000),
        "The same in Python": Case("python", tensors=5000),
    },
    "large": {"50 million values": Case(values=50 * 10**6, rules=DISTINCT)},
    "dtypes": {dtype: Case(dtype=dtype, rules=DISTINCT) for dtype in FLOATS + INTEGERS},
    "parties": {
        "2 parties": Case(parties=2, rules=SUMS),
        "100 parties": Case(parties=100, rules=DISTINCT),
    },
    "faults": {
        "13 parties": Case(parties=13, rules=DISTINCT),
        "13, of which 4 drop": Case(parties=13, faults=("--drop=0,1,2,3",), rules=SUMS),
        "13, of which 4 release bad shares": Case(parties=13, faults=("--cheat=bad-shares",), rules=SUMS),
        "13, of which 3 drop": Case(parties=13, faults=("--drop=0,1,2",), rules=COMMITTEES),
        "13, and 3 force complaints": Case(parties=13, faults=("--cheat=garble",), rules=COMMITTEES),
        "13, and 3 force error correction": Case(
            parties=13, faults=("--cheat=wrong-shares",), rules=COMMITTEES
        ),
    },
    "simd": {
        "AVX2": Case(simd="avx2", rules=DISTINCT),
        "Portable code": Case(simd="portable", rules=DISTINCT),
        "Portable code in Python": Case("python", simd="portable", rules=DISTINCT),
    },
}
