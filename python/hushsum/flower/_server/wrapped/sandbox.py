"""Runs a function in a fork of this process, where it changes no memory, file or connection of the original.

It keeps a dry run from doing harm by accident, such as saving a checkpoint of made-up values. It is no
defence against hostile code. Python's usual ways to write a file seem to work, and do nothing. Other ways to
reach outside the process raise an exception, and the caller can try again with that call skipped.
"""

import builtins
import contextlib
import functools
import gc
import importlib
import io
import logging
import multiprocessing
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any, NamedTuple, TypeVar
from unittest.mock import MagicMock

T = TypeVar("T")

LIMIT_SECONDS = 600
FILE_CALLS: tuple[str, ...] = (
    "mkdir",
    "rename",
    "replace",
    "remove",
    "unlink",
    "rmdir",
    "link",
    "symlink",
    "truncate",
)
FILE_CALLS += ("chmod", "utime", "fsync")
PROCESS_CALLS = ("system", "fork", "exec", "posix_spawn", "kill", "killpg")


class Call(NamedTuple):
    """A call of a Python function. It and its caller are named by file and line, which all forks share."""

    module: str
    function: tuple[str, int]
    caller: tuple[str, int]


class Stalled(BaseException):
    """The fork is waiting. It is not an `Exception`, since a loop that retries would swallow that."""


def run(call: Callable[[], T], skipped: Collection[Call]) -> T:
    """Returns the result of `call`, or raises an `OSError`. The `skipped` calls do nothing in the fork."""
    if not hasattr(os, "fork"):
        raise OSError("this system cannot fork a process")
    results, sender = multiprocessing.Pipe(duplex=False)
    # Python and JAX warn that a fork could wait forever for their threads. `_interrupt_waits` prevents that.
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            _isolate(keep=sender.fileno())
            _skip(skipped)
            _interrupt_waits()
            sender.send(call())
        finally:
            os._exit(0)
    sender.close()
    try:
        if not results.poll(LIMIT_SECONDS):
            raise TimeoutError(f"it ran for {LIMIT_SECONDS} s")
        result: T = results.recv()
        return result
    except EOFError:
        raise OSError("its process died") from None
    finally:
        results.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _isolate(keep: int) -> None:
    _detach_descriptors(keep)
    _deny_descriptors()
    for name in FILE_CALLS:
        setattr(os, name, lambda *_, **__: None)
    # Code that imported those functions by name still has the real ones, so an audit hook stops them.
    denied = {f"os.{name}" for name in FILE_CALLS + PROCESS_CALLS}

    def deny(event: str, _arguments: object) -> None:
        if event in denied:
            raise PermissionError(f"{event} is not allowed in a dry run")

    sys.addaudithook(deny)
    logging.disable()
    sys.stdout = sys.stderr = io.StringIO()
    if torch := sys.modules.get("torch"):
        # OpenMP would wait for threads that a fork does not have.
        torch.set_num_threads(1)


def _detach_descriptors(keep: int) -> None:
    """Points every open file at /dev/null. Writes to a log succeed, and to a database or socket fail."""
    import fcntl

    inherited = {int(name) for name in os.listdir("/dev/fd")}  # noqa: PTH208
    sink, source = os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_RDONLY)
    for descriptor in inherited - {keep, sink, source}:
        with contextlib.suppress(OSError):
            is_log = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            os.dup2(sink if is_log else source, descriptor)


def _deny_descriptors() -> None:
    """Sets the limit on open files to 0, so that not even native code can open a file or a socket. The limit
    is lifted only while Python imports, lists a folder or calls `open`, which writes to /dev/null."""
    import resource

    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    real_open = io.open

    def with_usual_limit(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> T:
            before = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
            try:
                return function(*args, **keywords)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, before)

        return call

    def safe_open(file: Any, mode: str = "r", *args: Any, **keywords: Any) -> Any:
        if set(mode) & set("wax+"):
            file, mode, keywords = os.devnull, mode.replace("x", "w"), keywords | {"opener": None}
        return real_open(file, mode, *args, **keywords)

    vars(builtins)["open"] = vars(io)["open"] = with_usual_limit(safe_open)
    for module, name in ((os, "listdir"), (os, "scandir"), (importlib._bootstrap, "_find_and_load")):
        setattr(module, name, with_usual_limit(getattr(module, name)))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))


def _skip(calls: Collection[Call]) -> None:
    for call in calls:
        # The strategy may import the module only when it needs it.
        with contextlib.suppress(ImportError, ValueError):
            importlib.import_module(call.module)
    for function in [each for each in gc.get_objects() if type(each) is FunctionType] if calls else []:
        place = function.__code__.co_filename, function.__code__.co_firstlineno
        if callers := {call.caller for call in calls if call.function == place}:
            _stub(function, callers)


def _stub(function: FunctionType, callers: set[tuple[str, int]]) -> None:
    """Makes a function do nothing for these callers. They may know it by any name, so its code changes."""
    code = function.__code__
    original = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__

    def stub(*args: object, **keywords: object) -> object:
        caller = sys._getframe(2)
        if (caller.f_code.co_filename, caller.f_lineno) not in callers:
            return original(*args, **keywords)
        return None if code.co_name == "__init__" else MagicMock()

    # The new code runs with the function's own globals and closure, so the stub comes as a default argument.
    forward = (lambda *args, _stub, **keywords: _stub(*args, **keywords)).__code__
    function.__code__ = forward.replace(co_freevars=code.co_freevars)
    function.__kwdefaults__ = {"_stub": stub}


def _interrupt_waits() -> None:
    """Raises `Stalled` after a second without work. A fork has no threads or connections to wait for."""
    used = time.process_time()

    def check(*_: object) -> None:
        nonlocal used
        before, used = used, time.process_time()
        if used - before < 0.002:
            raise Stalled("it waits for a thread or a connection")

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
