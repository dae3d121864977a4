import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0")


@pytest.fixture
def command():
    def run(*args):
        line = [sys.executable, "-m", "hushsum", *map(str, args)]
        return subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)

    return run


@pytest.fixture
def federation(tmp_path, command):
    """Makes a federation file, with the keys beside it."""

    def init(rule, parties, *options, folder="federation"):
        done = command("init", tmp_path / folder, "--rule", rule, "--parties", parties, *options)
        assert done.returncode == 0, done.stderr
        return tmp_path / folder / "federation.toml"

    return init


@pytest.fixture
def in_a_fork():
    """The text of the error that a call raises in a forked child."""

    def run(call):
        context = multiprocessing.get_context("fork")
        errors, sender = context.Pipe(duplex=False)

        def child():
            try:
                sender.send(f"no error, but {call()!r}")
            except ValueError as error:
                sender.send(str(error))

        process = context.Process(target=child)
        process.start()
        try:
            assert errors.poll(20)
            return errors.recv()
        finally:
            process.kill()
            process.join()

    return run


@pytest.fixture
def interrupt():
    """Presses Ctrl-C during a statement that would take minutes. The package must work afterwards."""

    def run(statement):
        script = f"""
import hushsum, numpy, signal, sys, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, print, ["running"], {{"flush": True}}).start()
try:
    {statement}
except KeyboardInterrupt:
    sys.exit(hushsum.plain("sum", [3, 4]))
"""
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
            try:
                child.stdout.readline()
                child.send_signal(signal.SIGINT)
                assert child.wait(20) == 7
            finally:
                child.kill()

    return run
