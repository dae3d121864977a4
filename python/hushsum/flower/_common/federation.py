"""Opens a federation with the defaults that the server and every node give it under Flower."""

from ... import _native
from ..._options import Path

SEARCH_BITS = 12
"""The default number of steps of a median or quantile. It is low because each step costs exchanges.
It enters every signature, so a node with another default would be left out, and could not skew a result."""


def read_federation(file: Path) -> _native.Federation:
    return _native.Federation(file).in_flower(SEARCH_BITS)


def parse_federation(text: str) -> _native.Federation:
    return _native.parse_federation(text).in_flower(SEARCH_BITS)
