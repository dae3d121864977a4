"""Finished runs, kept in a file so that long experiments can stop and go on."""

import json
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import dataset
from training import Settings, train


class Runs:
    def __init__(self, file: Path, data: Path) -> None:
        self._file, self._folder = file, data
        lines = file.read_text().splitlines() if file.exists() else []
        self._reports = {Settings(**report["settings"]): report for report in map(json.loads, lines)}

    def report(self, settings: Settings) -> dict[str, Any]:
        """The report of a run, which is made now unless the file has it."""
        if settings not in self._reports:
            print(settings, file=sys.stderr)
            self._reports[settings] = train(settings, self._data)
            with self._file.open("a") as file:
                file.write(json.dumps(self._reports[settings]) + "\n")
        report: dict[str, Any] = self._reports[settings]
        return report

    @cached_property
    def _data(self) -> dataset.Dataset:
        return dataset.load(self._folder)
