"""Runs the release build of `hushsum`, and measures it from outside."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("HUSHSUM", str(ROOT / "target" / "release" / "hushsum"))


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    wall_s: float
    peak_mib: float


def hushsum(*arguments: object) -> Run:
    started = time.perf_counter()
    with subprocess.Popen([BINARY, *map(str, arguments), "--json"], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(json.loads(output), time.perf_counter() - started, peak_bytes / 2**20)
