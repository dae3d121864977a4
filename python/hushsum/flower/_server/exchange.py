"""One exchange over Flower's grid: a request to each of some nodes, and their replies."""

import time
from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from .._common import codec, log
from .._common.messages import DROPPED_OUT, Request

MIN_POLL_SECONDS, MAX_POLL_SECONDS = 0.005, 0.25


def send_and_receive(grid: Grid, messages: list[Message], timeout: float | None) -> list[Message]:
    """Collects replies until all have come, or none has come for `timeout` seconds."""
    if not type(grid).send_and_receive.__module__.startswith("flwr."):
        return list(grid.send_and_receive(messages, timeout=timeout))
    # Flower's own method sleeps up to 3 s between polls, which a protocol would pay in each exchange.
    awaited = {message_id for message_id in grid.push_messages(messages) if message_id}
    replies: list[Message] = []
    started = last_reply = time.monotonic()
    while awaited and (timeout is None or time.monotonic() - last_reply < timeout):
        time.sleep(min(MIN_POLL_SECONDS + (time.monotonic() - started) / 10, MAX_POLL_SECONDS))
        for reply in grid.pull_messages(awaited):
            awaited.discard(reply.metadata.reply_to_message_id)
            replies.append(reply)
            last_reply = time.monotonic()
    return replies


def send(grid: Grid, like: Message, timeout: float | None, requests: Mapping[int, Request]) -> list[Message]:
    """Sends each node its request, in a message that reaches the same handler as the message `like`."""
    kind, group = like.metadata.message_type, like.metadata.group_id
    messages = [
        Message(codec.to_records(each), node, kind, group_id=group) for node, each in requests.items()
    ]
    return send_and_receive(grid, messages, timeout) if messages else []


def decode(expected: type | UnionType, replies: Iterable[Message], nodes: Iterable[int]) -> dict[int, Any]:
    """The reply of each of the `nodes` that sent one of the `expected` type. It logs why others did not."""
    decoded, silent = {}, set(nodes)
    for reply in replies:
        node = reply.metadata.src_node_id
        if node not in silent:
            continue
        silent.remove(node)
        if reply.has_error():
            log.warning("hushsum: node %d is out: %.300r", node, reply.error.reason)
            continue
        try:
            decoded[node] = codec.from_records(expected, reply.content)
        except codec.MalformedError as error:
            log.warning("hushsum: node %d is out: %s; its ClientApp needs hushsum.flower.mod", node, error)
    for node in silent:
        log.warning("hushsum: node %d is out: it did not answer", node)
    return decoded


def refusal(reply: Message) -> str | None:
    """The reason, if a node refuses because of how it is set up, and so will refuse again."""
    codes = ErrorCode.MOD_FAILED_PRECONDITION, ErrorCode.INVALID_FAB
    refuses = reply.has_error() and reply.error.code in codes and reply.error.reason != DROPPED_OUT
    return reply.error.reason if refuses else None
