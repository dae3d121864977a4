"""Errors, split by whose fault they are."""

from collections.abc import Iterable


class InputError(ValueError):
    """Your settings, files or tensors cannot be used. It may quote a private value, so keep it local.

    `code` names the cause for programs, such as "no-weight" or "out-of-range", if it has a name.
    """

    __module__ = "hushsum"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class AggregationError(RuntimeError):
    """An aggregation started and could not finish. `parties` has those that the failure names."""

    __module__ = "hushsum"

    def __init__(self, message: str, parties: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.parties = list(parties)
