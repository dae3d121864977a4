"""The committee rules against MPyC, NumPy, the `bgw` engine and prio, and each rule on one core and two."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
from command import run
from setting import PRIO

from .track import Array, Result, Track, check, track


def _points(inputs: Array) -> Array:
    """The numbers of 16-bit inputs, from 0."""
    return np.asarray(inputs.astype(np.float64) * 2**15 + 2**15 - 1).astype(np.uint16)


def against_mpyc() -> list[Result]:
    """MPyC's time grows in step with the values, so it gets only the first few thousand."""
    parties, values, results = 16, 200_000, []
    with track(parties, values, bits=16) as course:
        middles = course.middles()
        for reveal, counts, part, work, target in [
            ("result", "secret", 4_000, "counts hidden", 400),
            ("counts", "open", 20_000, "counts opened", 300),
        ]:
            timed = course.ours(f"median --bits 16 --range 1 --reveal {reveal}", runs=3)
            check("hushsum", timed.value, middles, 2**-16)
            found, seconds = _mpyc(course.folder, _points(course.inputs[:, :part]), counts)
            check("MPyC", found, _points(middles[1, :part]), 0)
            work = f"Median, 16 parties, 16 steps, {work}: an input value"
            ours = timed.cpu_s / values / parties
            results.append(Result(work, "MPyC", seconds / part / parties, ours, target))
    return results


def _mpyc(folder: Path, inputs: Array, counts: str, parties: int = 3) -> tuple[Array, float]:
    np.save(folder / "mpyc.npy", inputs)
    with ExitStack() as stack:
        ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(parties)
        ]
    command = [sys.executable, "-O", str(Path(__file__).with_name("mpyc_party.py")), str(folder / "mpyc.npy")]
    command += [counts, "--no-log", *(f"-P127.0.0.1:{port}" for port in ports)]
    with ExitStack() as stack:
        processes = []
        for party in range(parties):
            processes.append(
                stack.enter_context(subprocess.Popen([*command, f"-I{party}"], stdout=subprocess.PIPE))
            )
            stack.callback(processes[-1].kill)
        reports = [json.loads(process.communicate(timeout=600)[0]) for process in processes]
    assert all(report["median"] == reports[0]["median"] for report in reports)
    return np.array(reports[0]["median"]), sum(report["cpu_s"] for report in reports)


def against_numpy() -> list[Result]:
    ours, theirs = [], []
    with track(100, 500_000) as course:
        for _ in range(3):
            started = time.process_time()
            np.median(course.inputs, axis=0)
            theirs.append(time.process_time() - started)
            timed = course.ours("median --faulty 24 --bits 10 --range 1 --reveal counts")
            check("hushsum", timed.value, course.middles(), 2**-10)
            ours.append(timed.cpu_s)
    work = "Median, 100 parties, 24 faulty, 10 steps, counts opened, 500,000 values"
    return [Result(work, "`numpy.median`, in the clear", median(theirs), median(ours), 1 / 25)]


def against_bgw() -> list[Result]:
    with track(13, 1000) as course:
        engines = [
            course.ours("median --bits 10 --range 1 --reveal counts", f"--engine={name}", runs=3)
            for name in ("bgw", "batched")
        ]
        for timed in engines:
            check("hushsum", timed.value, course.middles(), 2**-10)
    bgw, ours = engines
    notes = [f"{timed.report['bytes']['party_max'] / 1e6:.3g} MB a party" for timed in engines]
    return [
        Result(
            "Median, 13 parties, 10 steps, counts opened, 1,000 values",
            "our `bgw` engine",
            bgw.cpu_s,
            ours.cpu_s,
            None,
            *notes,
        )
    ]


def against_prio() -> list[Result]:
    """An input costs prio the same among any number of parties, and costs us more among more."""
    parties, values = 10, 100_000
    with track(parties, values, bits=16) as course:
        timed = course.ours("bounded-mean --bits 16 --range 1", runs=5)
        check("hushsum", timed.value, course.inputs.mean(axis=0, dtype=np.float64), 1e-7)
        points, (source, sums) = _points(course.inputs), (course.folder / name for name in ("points", "sums"))
        points.tofile(source)
        report = run(PRIO, values, source, sums).report
        check("prio", np.fromfile(sums, np.uint64), points.sum(axis=0, dtype=np.uint64), 0)
    with track(100, values, bits=16) as course:
        crowd = course.ours("bounded-mean --bits 16 --range 1")
        check("hushsum", crowd.value, course.inputs.mean(axis=0, dtype=np.float64), 1e-7)
    work, peer = "Bounded mean, {} parties, 10^5 16-bit values: an input", "prio's `Prio3SumVec`"
    theirs = (report["clients_s"] + report["servers_s"]) / parties
    return [
        Result(work.format(parties), peer, theirs, timed.cpu_s / parties, 30),
        Result(work.format(100), peer, theirs, crowd.cpu_s / 100),
    ]


def two_cores() -> list[Result]:
    """These alone are wall times: of the whole simulation, with its check of the result."""
    search = "--bits 10 --range 1"
    with track(10, 10**6) as course:
        total, ranked = course.inputs.sum(axis=0, dtype=np.float64), np.sort(course.inputs, axis=0)
        return [
            _on_two_cores(course, "sum", total, 1e-6, runs=10),
            _on_two_cores(course, "mean", total / 10, 1e-7, runs=10),
            _on_two_cores(course, f"median {search}", ranked[4:6], 2**-10, runs=1),
            _on_two_cores(course, f"quantile --q 0.35 {search}", ranked[3], 2**-10, runs=1),
            _on_two_cores(course, "sign", np.sign(ranked[4:6]), 0, runs=3),
            _on_two_cores(course, "bounded-mean --bits 16", total / 10, 2**-15, runs=1),
        ]


def _on_two_cores(course: Track, settings: str, expected: Array, tolerance: float, runs: int) -> Result:
    cores = sorted(os.sched_getaffinity(0))
    assert len(cores) >= 2, "this race needs two cores"
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for count in [1, 2] * 3:
        timed = course.ours(settings, runs=runs, cores=cores[:count])
        check("hushsum", timed.value, expected, tolerance)
        seconds[count].append(timed.wall_s)
    work = f"`{settings}`, 10 parties, 10^6 values: wall time on two cores"
    return Result(work, "ourselves on one core", median(seconds[1]), median(seconds[2]), 1.8)
