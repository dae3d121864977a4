"""Federations, with the defaults that the server and every node give them under Flower."""

from ... import _native
from ..._options import Path

SEARCH_BITS = 12
"""The steps of a median or quantile whose options name none; docs/training.md has the reason. They enter each
signature, so a node that took another number would be left out, and could not skew a result."""


def pinned(file: Path) -> _native.Federation:
    return _native.Federation(file).in_flower(SEARCH_BITS)


def simulated(text: str) -> _native.Federation:
    return _native.parse_federation(text).in_flower(SEARCH_BITS)
