"""Runs the release builds of `hushsum` and of the timer, and measures them from outside."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
BINARY = Path(os.environ.get("HUSHSUM", TARGET / "release" / "hushsum"))
TIMER = TARGET / "release" / "hushsum-timer"


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    wall_s: float
    peak_mib: float


def run(*command: object, cores: Sequence[int] = ()) -> Run:
    """Runs a command that prints JSON, on these cores or on all."""
    pin = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    words = [*pin, *map(str, command)]
    started = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, words[:3])
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(json.loads(output), time.perf_counter() - started, peak_bytes / 2**20)


def hushsum(*arguments: object) -> Run:
    return run(BINARY, *arguments, "--json")
