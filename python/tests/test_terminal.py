"""The command on a terminal that was stopped with Ctrl-S."""

import os
import socket
import subprocess
import sys
import time
import tomllib

import numpy as np
import pytest

termios = pytest.importorskip("termios")


@pytest.fixture
def start():
    """Starts the command with both of its outputs on a stopped terminal."""
    ends, children = os.openpty(), []
    termios.tcflow(ends[1], termios.TCOOFF)

    def run(*args):
        line = [sys.executable, "-m", "hushsum", *map(str, args), "--id", "one"]
        children.append(
            subprocess.Popen(line, stdout=ends[1], stderr=ends[1], env=os.environ | {"TERM": "xterm"})
        )
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.wait()
    for end in ends:
        os.close(end)


def serve(start, file, *options):
    """Starts the server, and waits until it has tried to draw its progress bar."""
    server = start("serve", file, "--key", file.with_name("server.key"), *options)
    host, port = tomllib.loads(file.read_text())["server"]["address"].split(":")
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex((host, int(port))) == 0:
                break
        time.sleep(0.1)
    time.sleep(1)
    return server


def test_the_round_finishes_and_all_exit(federation, start, tmp_path):
    file = federation("mean", 2)
    sites = [serve(start, file)]
    for party in range(2):
        np.save(tmp_path / f"in-{party}.npy", np.array([float(party)]))
        files = "-i", tmp_path / f"in-{party}.npy", "-o", tmp_path / f"out-{party}.npy"
        sites.append(start("join", file, "--key", file.with_name(f"party-{party}.key"), *files))
    assert [site.wait(60) for site in sites] == [0, 0, 0]
    assert np.load(tmp_path / "out-0.npy") == 0.5


def test_sigterm_is_obeyed(federation, start):
    server = serve(start, federation("mean", 2), "--json")
    server.terminate()
    assert server.wait(60) == 3
