"""Messages survive Flower's serialisation, and a field of another type than the declared one is refused."""

import dataclasses
import subprocess
import sys

import pytest
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from hushsum.flower._common import codec, messages
from hushsum.flower._common.messages import (
    Failed,
    Finished,
    IdentifyReply,
    IdentifyRequest,
    Pinned,
    Reply,
    Request,
    Running,
    Simulated,
    StepRequest,
    TrainReply,
    TrainRequest,
)
from hushsum.flower._node import retry, state

FINISHED = Finished([(0, b"a long message"), (7, b"")], [b"one", b"", b"two"], 4, [1])
MESSAGES = [
    IdentifyRequest(Pinned("fingerprint"), "challenge"),
    IdentifyReply(b"introduction"),
    TrainRequest(Simulated("text", b"secret"), "challenge", "id", [0, 2], "arrays", "num-examples"),
    TrainReply(b"introduction", b"context", FINISHED),
    StepRequest("id", 0.0, []),
    Running([], None),
    Running([(1, b"message")], 1.5),
    Failed([], "reason", []),
]
each_message = pytest.mark.parametrize("message", MESSAGES, ids=lambda message: type(message).__name__)


@each_message
def test_a_message_arrives_as_it_was_sent(monkeypatch, message):
    monkeypatch.setattr(codec, "CHUNK_BYTES", 4)
    content = recorddict_from_proto(recorddict_to_proto(codec.to_records(message)))
    assert all(record.count_bytes() for record in content.values())
    assert codec.from_records(Request | Reply, content) == message


@each_message
def test_each_field_is_checked_against_its_type(message):
    for name, value in codec.to_records(message)["hushsum"].items():
        for wrong in ["text", b"bytes", 0.5, True, -1, ["text"], [0.5], [True], [-1]]:
            if type(wrong) is not type(value) or isinstance(wrong, int | list):
                content = codec.to_records(message)
                content["hushsum"][name] = wrong
                with pytest.raises(codec.MalformedError):
                    codec.from_records(Request | Reply, content)


@pytest.mark.parametrize(
    ("record", "name", "value"),
    [
        ("hushsum", "kind", "StepRequest"),
        ("hushsum", "outbox.peers", [0]),
        ("hushsum", "tensors.lengths", [2**63]),
        ("hushsum.0", "pieces", [b"short"]),
        ("hushsum.0", "pieces", ["a long message"]),
    ],
)
def test_a_message_whose_parts_do_not_fit_is_refused(record, name, value):
    content = codec.to_records(FINISHED)
    content[record][name] = value
    with pytest.raises(codec.MalformedError):
        codec.from_records(Reply, content)


def test_no_message_or_saved_state_shows_its_fields():
    values = [value for module in (messages, state, retry) for value in vars(module).values()]
    kinds = [kind for kind in filter(dataclasses.is_dataclass, values) if "hushsum" in kind.__module__]
    assert {kind.__repr__ for kind in kinds} == {object.__repr__}


def test_a_node_imports_nothing_of_the_server():
    script = "import sys, hushsum.flower; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split()
    assert "hushsum.flower._node.party" in modules
    assert "hushsum.flower._server" not in modules
