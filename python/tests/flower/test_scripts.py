"""A pinned site, as Flower's own SuperNode and app process with calls in place of sockets, and local runs."""

import dataclasses
import hashlib
import importlib
import sys
from types import SimpleNamespace
from unittest import mock

import flower_local
import lab  # noqa: F401 (it lets messages be made outside a run)
import pytest
from flwr.app import Error, Message, RecordDict
from flwr.cli.build import build_fab_from_disk
from flwr.cli.install import install_from_fab
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.run import Run
from flwr.supercore.superexec.plugin import AutoExecPlugin
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode import start_client_internal as loop
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.servicer.runtime import runtime_handlers as handlers
from hushsum.flower import superexec

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pathspec")

PROJECT = """
[project]
name = "{name}"
version = "1.0.0"
[tool.flwr.app]
publisher = "lab"
components = {{ serverapp = "site_app:app", clientapp = "site_app:app" }}
"""
APP = """
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
app = ClientApp()
app.train()(lambda message, _: Message(RecordDict({{"{name}": ConfigRecord()}}), reply_to=message))
"""


def sha256(fab):
    return hashlib.sha256(fab).hexdigest()


class Site:
    def __init__(self, folder):
        stores = ObjectStoreFactory()
        self.folder, self.state, self.store = folder, NodeStateFactory(stores).state(), stores.store()
        self.state.set_node_id(7)

    def build(self, name, more=""):
        (self.folder / name).mkdir()
        (self.folder / name / "pyproject.toml").write_text(PROJECT.format(name=name))
        (self.folder / name / "site_app.py").write_text(APP.format(name=name) + more)
        return build_fab_from_disk(self.folder / name)

    def receive(self, fab, of_run=1, reply_to="", **told):
        """A training message, whose run the server describes as `told`."""
        message = Message(RecordDict(), 7, "train")
        vars(message.metadata).update(_run_id=of_run, _reply_to_message_id=reply_to)
        vars(message.metadata).update(_message_id=message.object_id)
        told = {"fab_id": "lab/reviewed", "fab_version": "1.0.0", "series_id": 1} | told
        loop._pull_and_store_message(
            self.state,
            self.store,
            {},
            lambda: (message_from_proto(message_to_proto(message)), get_object_tree(message)),
            lambda _: dataclasses.replace(Run.create_empty(of_run), fab_hash=sha256(fab), **told),
            lambda *_: Fab(sha256(fab), fab, {}),
            lambda _, name: get_all_nested_objects(message)[name].deflate(),
            lambda *_: None,
            None,
        )
        if reply_to:
            loop._push_messages(self.state, self.store, lambda *_: (set(), ""), lambda *_: None)

    def answer(self, reviewed, is_pinned=True):
        """Runs the next task, and returns its reply, if there is one."""
        kinds = [TaskType.CLIENT_APP, TaskType.AGENT_APP]
        taken = handlers.acquire_task(AcquireTaskRequest(supported_task_types=kinds), self.state)
        plugin = AutoExecPlugin(
            runtime_api_address="unused",
            insecure=True,
            root_certificates_path=None,
            runtime_dependency_install=False,
            executor=superexec.PinnedExecutor(sha256(reviewed)),
        )
        with mock.patch("subprocess.Popen") as self.started:
            plugin.launch_task(token=taken.token, task=taken.task)
        command = self.started.call_args.args[0]
        sys.argv = command[command.index(superexec.__name__) :]
        process = importlib.import_module("flwr.supernode.runtime.run_clientapp")
        around = "RuntimeHttpClient HeartbeatSender start_parent_process_monitor register_signal_handlers"
        around += " pull_and_inflate_object_from_tree push_message flwr_exit"
        with mock.patch.multiple(
            process, Error=Error, **dict.fromkeys(around.split(), mock.DEFAULT)
        ) as fakes:
            client = fakes["RuntimeHttpClient"].from_server_address()
            client.PullTaskInput = lambda request: handlers.pull_task_input(request, self.state, taken.task)
            client.PullMessages = lambda request: handlers.pull_messages(request, self.state, taken.task)
            fakes["pull_and_inflate_object_from_tree"].return_value = Message(RecordDict(), 7, "train")
            if is_pinned:
                superexec.main()
            else:
                process.run_clientapp("unused", taken.token, True, runtime_dependency_install=False)
        return fakes["push_message"].call_args and fakes["push_message"].call_args.args[1]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    for owner, name in [(sys, "argv"), (sys, "path")]:
        monkeypatch.setattr(owner, name, list(getattr(owner, name)))
    yield Site(tmp_path)
    sys.modules.pop("site_app", None)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


def test_the_server_cannot_swap_the_app_of_a_task_that_has_passed(site, caplog):
    reviewed, other = site.build("reviewed"), site.build("other")
    # A node does not wait for its app after a message that claims to be a reply.
    site.receive(reviewed, reply_to="x")
    site.receive(other, of_run=2, reply_to="y", run_id=1, fab_id="lab/other")
    site.receive(other)
    assert "has reviewed" in site.answer(reviewed).error.reason
    assert f"{sha256(other)!r} is not the reviewed one" in caplog.text
    assert not (site.folder / "apps").exists()


def test_the_server_cannot_point_the_reviewed_app_at_another_folder(site):
    reviewed, other = site.build("reviewed"), site.build("other")
    # As if it had been installed before, and matched in the 32 bits that name a folder.
    installed = install_from_fab(other, skip_prompt=True)
    installed.rename(installed.with_suffix(f".{sha256(reviewed)[:8]}"))
    site.receive(reviewed, fab_id="lab/other")
    assert list(site.answer(reviewed).content) == ["reviewed"]


def test_a_pinned_site_starts_only_client_apps(site):
    reviewed = site.build("reviewed")
    site.receive(reviewed, primary_task_type=TaskType.AGENT_APP)
    assert "has reviewed" in site.answer(reviewed).error.reason
    assert not (site.folder / "apps").exists()


def test_a_refused_app_gets_an_error_and_the_node_goes_on(site):
    reviewed, other = site.build("reviewed"), site.build("other")
    site.receive(other, fab_id="lab/other")
    assert "has reviewed" in site.answer(reviewed).error.reason
    assert not (site.folder / "apps").exists()
    site.receive(reviewed, of_run=2)
    assert list(site.answer(reviewed).content) == ["reviewed"]


@pytest.mark.parametrize("code", ["{}", "@app.lifespan()\ndef _(context):\n    yield {}"])
@pytest.mark.parametrize("is_pinned", [True, False])
def test_exceptions_from_outside_the_mods_stay_on_the_node(site, caplog, code, is_pinned):
    # A new process would make the package's own mod when the app imports it.
    with_the_mod = "" if is_pinned else "import hushsum.flower\nhushsum.flower.Mod()\n"
    reviewed = site.build("reviewed", with_the_mod + code.format("float('a secret row')"))
    site.receive(reviewed)
    assert "secret" not in site.answer(reviewed, is_pinned).error.reason
    assert "a secret row" in caplog.text


def test_a_local_run_ends_with_the_status_of_flwr_run(monkeypatch):
    def cluster(folder, *_):
        (folder / "run").mkdir()
        (folder / "run/log").touch()
        running = mock.MagicMock(processes={"run": SimpleNamespace(poll=lambda: 3, returncode=3)})
        running.__enter__.return_value = running
        return running

    monkeypatch.setattr(flower_local, "cluster", cluster)
    monkeypatch.setattr(sys, "argv", ["flower_local.py", "app"])
    with mock.patch("signal.signal"), pytest.raises(SystemExit, match="3"):
        flower_local.main()
