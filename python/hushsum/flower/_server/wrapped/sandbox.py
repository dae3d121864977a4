"""Runs a function in a fork of this process, where it changes no memory, file or connection of the original.

It keeps honest code from doing harm by accident, such as saving a checkpoint of made-up values. It is no
defence against hostile code.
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
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple, Self, TypeVar

T = TypeVar("T")

LIMIT_SECONDS = 600
FILE_CHANGES = ("mkdir", "rename", "replace", "remove", "unlink", "rmdir", "link", "symlink", "truncate")
FILE_CHANGES_IN_PLACE = ("chmod", "utime", "fsync")
PROCESS_CALLS = ("system", "fork", "exec", "posix_spawn", "kill", "killpg")


class Call(NamedTuple):
    """One line's call of a Python function, named in a way that holds from one fork to the next."""

    module: str
    function: tuple[str, int]
    caller: tuple[str, int]

    @classmethod
    def of(cls, frame: FrameType, caller: FrameType, line: int) -> Self:
        return cls(
            frame.f_globals.get("__name__", ""), _place(frame.f_code), (caller.f_code.co_filename, line)
        )


class Stalled(BaseException):
    """Not an `Exception`, which a loop that retries would swallow."""


def run(call: Callable[[], T], skipped: Collection[Call]) -> T:
    """The result of `call`, in which the `skipped` calls do nothing, or else an `OSError`."""
    if not hasattr(os, "fork"):
        raise OSError("this system cannot fork a process")
    results, sender = multiprocessing.Pipe(duplex=False)
    # Python and JAX warn that the fork lacks their threads. A wait for one ends in `Stalled`.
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
    for name in FILE_CHANGES + FILE_CHANGES_IN_PLACE:
        setattr(os, name, lambda *_, **__: None)
    # For the rest, and for code that imported those functions by name.
    denied = {f"os.{name}" for name in FILE_CHANGES + FILE_CHANGES_IN_PLACE + PROCESS_CALLS}

    def deny(event: str, _arguments: object) -> None:
        if event in denied:
            raise PermissionError(f"{event} is not allowed in a trial")

    sys.addaudithook(deny)
    logging.disable()
    sys.stdout = sys.stderr = io.StringIO()
    if torch := sys.modules.get("torch"):
        # OpenMP would wait for threads that a fork does not have.
        torch.set_num_threads(1)


def _detach_descriptors(keep: int) -> None:
    """Logs go on being written, to nowhere. Databases and sockets, which are also read, refuse writes."""
    import fcntl

    inherited = {int(name) for name in os.listdir("/dev/fd")}  # noqa: PTH208
    sink, source = os.open(os.devnull, os.O_WRONLY), os.open(os.devnull, os.O_RDONLY)
    for descriptor in inherited - {keep, sink, source}:
        with contextlib.suppress(OSError):
            is_log = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            os.dup2(sink if is_log else source, descriptor)


def _deny_descriptors() -> None:
    """With no descriptor to spare, not even native code can open a file or a socket. Python may read."""
    import resource

    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    real_open = io.open

    def allowed(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> T:
            before = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
            try:
                return function(*args, **keywords)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, before)

        return call

    def open_to_read(file: Any, mode: str = "r", *args: Any, **keywords: Any) -> Any:
        if set(mode) & set("wax+"):
            file, mode, keywords = os.devnull, mode.replace("x", "w"), keywords | {"opener": None}
        return real_open(file, mode, *args, **keywords)

    vars(builtins)["open"] = vars(io)["open"] = allowed(open_to_read)
    for module, name in ((os, "listdir"), (os, "scandir"), (importlib._bootstrap, "_find_and_load")):
        setattr(module, name, allowed(getattr(module, name)))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, usual[1]))


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_filename, code.co_firstlineno


_detoured: dict[int, tuple[FunctionType, set[tuple[str, int]]]] = {}
"""By the id of its new code, a copy of each function as it was, and the callers that skip it."""


def _skip(calls: Collection[Call]) -> None:
    """Replaces the code of the functions, since their callers may know them under any name."""
    for call in calls:
        with contextlib.suppress(ImportError, ValueError):
            importlib.import_module(call.module)
    for function in [each for each in gc.get_objects() if type(each) is FunctionType] if calls else []:
        code = function.__code__
        if callers := {call.caller for call in calls if call.function == _place(code)}:
            original = FunctionType(
                code, function.__globals__, None, function.__defaults__, function.__closure__
            )
            original.__kwdefaults__ = function.__kwdefaults__
            function.__code__ = _detour.__code__.replace(co_freevars=code.co_freevars)
            _detoured[id(function.__code__)] = original, callers


def _detour(*args: object, **keywords: object) -> object:
    # This runs among another module's globals.
    import sys
    from unittest.mock import MagicMock

    from hushsum.flower._server.wrapped.sandbox import _detoured  # noqa: PLW0406

    caller = sys._getframe(1)
    original, callers = _detoured[id(sys._getframe().f_code)]
    if (caller.f_code.co_filename, caller.f_lineno) not in callers:
        return original(*args, **keywords)
    return None if original.__name__ == "__init__" else MagicMock()


def _interrupt_waits() -> None:
    """A fork has no other threads and no connections, so what it waits for will never come."""
    used = time.process_time()

    def check(*_: object) -> None:
        nonlocal used
        before, used = used, time.process_time()
        if used - before < 0.002:
            raise Stalled("it waits for a thread or a connection")

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
