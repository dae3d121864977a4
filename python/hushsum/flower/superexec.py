"""`flower-superexec` for a site that runs only the app that it has reviewed.

    flower-supernode --isolation process --port 9094 ...
    hushsum-superexec SHA256 --runtime-api-address 127.0.0.1:9094 --insecure

SHA256 is that of the file that `flwr build` makes. The other arguments are those of `flower-superexec`.
"""

import hashlib
import importlib
import subprocess
import sys
from unittest import mock

import flwr
from flwr.app import Context, Message
from flwr.cli.config_utils import get_fab_metadata
from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.run import Run
from flwr.supercore.superexec.executor import ExecutionSpec, LaunchResult, SubprocessExecutor

from ._node import redaction

APP_PROCESS = "--app-process"
"""Makes this command stand in for `flwr-clientapp`."""
NO_APP = "-" * 64
"""Given in place of the reviewed hash, so that no app matches."""


class PinnedExecutor(SubprocessExecutor):
    """Starts every task through `run_app`, even one that it will refuse, since a SuperNode takes no further
    message until this one has a reply."""

    def __init__(self, reviewed: str) -> None:
        self._reviewed = reviewed

    def launch(self, spec: ExecutionSpec) -> LaunchResult:
        reviewed = self._reviewed if spec.task_type == TaskType.CLIENT_APP else NO_APP
        # -P keeps the files of the working directory from hiding the modules that the app imports.
        command = [sys.executable, "-P", "-m", "hushsum.flower.superexec", reviewed, APP_PROCESS]
        command += ["--runtime-api-address", spec.runtime_api_address, "--token", spec.token]
        if spec.insecure:
            command += ["--insecure"]
        elif spec.root_certificates_path is not None:
            command += ["--root-certificates", spec.root_certificates_path]
        if spec.parent_pid is not None:
            command += ["--parent-pid", str(spec.parent_pid)]
        if spec.runtime_dependency_install:
            command += ["--allow-runtime-dependency-installation"]
        subprocess.Popen(command)
        return LaunchResult.accepted()


def run_superexec(reviewed: str) -> None:
    from flwr.supercore.cli import flower_superexec

    module = importlib.import_module("flwr.supercore.superexec.run_superexec")
    with mock.patch.object(module, "get_executor", return_value=PinnedExecutor(reviewed)):
        flower_superexec()


def run_app(reviewed: str) -> None:
    """Flower's app process, which here checks the very bytes that it installs, and runs no others."""
    from flwr.supernode.cli import flwr_clientapp

    module = importlib.import_module(redaction.APP_PROCESS)
    pull, install = module.pull_task_input, module.install_from_fab

    def pull_reviewed(client: object) -> tuple[Message, Context, Run, Fab]:
        message, context, run, fab = pull(client)
        if hashlib.sha256(fab.content).hexdigest() == reviewed:
            # These three decide which folder Flower runs, so they must not come from the server.
            run.fab_id, run.fab_version = get_fab_metadata(fab.content)
            fab.hash_str = reviewed
        return message, context, run, fab

    def install_reviewed(content: bytes, **keywords: object) -> object:
        # Flower has the message by now, so it answers this exception with an error.
        if (found := hashlib.sha256(content).hexdigest()) != reviewed:
            raise RuntimeError(f"{redaction.NOT_REVIEWED}, and {found!r} is not the reviewed one")
        return install(content, **keywords)

    redaction.install()
    with mock.patch.multiple(module, pull_task_input=pull_reviewed, install_from_fab=install_reviewed):
        flwr_clientapp()


def main() -> None:
    if len(sys.argv) < 2 or len(sys.argv[1]) != 64:
        sys.exit(__doc__)
    # Flower has no public way to do any of this, and another release might start apps past these checks.
    if not flwr.__version__.startswith("1.42."):
        sys.exit(f"this was checked against Flower 1.42, and {flwr.__version__} is installed")
    reviewed = sys.argv.pop(1).lower()
    if APP_PROCESS in sys.argv:
        sys.argv.remove(APP_PROCESS)
        run_app(reviewed)
    else:
        run_superexec(reviewed)


if __name__ == "__main__":
    main()
