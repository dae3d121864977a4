"""`flower-superexec` for a site that runs only the app that it has reviewed.

    flower-supernode --isolation process --port 9094 ...
    python pinned_superexec.py SHA256 --runtime-api-address 127.0.0.1:9094 --insecure

SHA256 is that of the file that `flwr build` makes. The other arguments are those of `flower-superexec`.
"""

import importlib
import sys
from unittest import mock

import flwr
from flwr.supercore.cli import flower_superexec
from flwr.supercore.superexec.executor import ExecutionSpec, LaunchResult, SubprocessExecutor


class PinnedExecutor(SubprocessExecutor):
    """The SuperNode files each app under the hash of its bytes, so none can pass for another."""

    def __init__(self, reviewed: str) -> None:
        self._reviewed = reviewed

    def launch(self, spec: ExecutionSpec) -> LaunchResult:
        if spec.fab_hash != self._reviewed:
            return LaunchResult.failed(f"the app {spec.fab_hash!r} is not the reviewed one.")
        return super().launch(spec)


def main() -> None:
    if len(sys.argv) < 2 or len(sys.argv[1]) != 64:
        sys.exit(__doc__)
    # Flower has no public way to supply an executor, and another release might start apps past this one.
    if not flwr.__version__.startswith("1.42."):
        sys.exit(f"this was checked against Flower 1.42, and {flwr.__version__} is installed")
    executor = PinnedExecutor(sys.argv.pop(1).lower())
    module = importlib.import_module("flwr.supercore.superexec.run_superexec")
    with mock.patch.object(module, "get_executor", return_value=executor):
        flower_superexec()


if __name__ == "__main__":
    main()
