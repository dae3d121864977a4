"""One site of a federation, on hushsum's own transport."""

import json
from typing import Any, Self

from . import _native
from ._errors import InputError
from ._options import Path, whole_weight
from ._simulate import Update
from ._tensors import Form, flatten, flatten_base


class Party:
    """A member of the federation in a file. Its connections last until it is closed.

    `ledger` is the folder that keeps the record of used ids and updates, always the same one; by default
    it is the key's. `report` describes its last aggregation, as `hushsum join --json` does.
    """

    def __init__(self, federation: Path, *, key: Path, ledger: Path | None = None) -> None:
        self._party = _native.Party(federation, key, ledger)
        self.report: dict[str, Any] | None = None

    @property
    def number(self) -> int:
        """Its position in the federation file."""
        return self._party.number

    def aggregate(
        self,
        update: Update,
        *,
        id: str,
        weight: int | None = None,
        base: Update | None = None,
        context: bytes = b"",
        allow_repeat: bool = False,
    ) -> Update:
        """Takes part in one aggregation, waits for its result, and returns it in the form of `update`.

        All sites give the same `id`, which none has used before, and the same `base` and `context`. An
        update that has entered an aggregation is refused, since two results over it can give it away,
        unless `allow_repeat` is set.
        """
        self.report = None
        if not isinstance(id, str):
            raise InputError(f'id {id!r} does not fit: give a string, such as "round-7"')
        form = Form(update)
        # An update must have the names of the base, which all sites know.
        if form.has_dict_of_counts and base is None:
            raise InputError(
                "the update holds a dict of numbers, and the others would see its keys as tensor names. "
                "If the keys come from your data, reindex to an agreed list: "
                "numpy.array([counts.get(label, 0) for label in labels]). "
                "If they are public, make each value an array: numpy.array(value)"
            )
        values, report = self._party.aggregate(
            id, flatten(update), whole_weight(weight), flatten_base(base), context, allow_repeat
        )
        self.report = json.loads(report)
        value: Update = form.fill(values)
        return value

    def close(self) -> None:
        """Ends its connections."""
        self._party.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
