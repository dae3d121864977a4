"""One exchange with the nodes, through Flower's grid."""

import logging
import time
from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from .._common.messages import DROPPED_OUT, MalformedError, Note

log = logging.getLogger("flwr")

POLL_SECONDS = (0.005, 0.25)


def exchange(grid: Grid, messages: list[Message], timeout: float | None) -> list[Message]:
    """The replies that come before nothing has come for `timeout` seconds."""
    if not type(grid).send_and_receive.__module__.startswith("flwr."):
        return list(grid.send_and_receive(messages, timeout=timeout))
    # Flower's own loop sleeps up to 3 s between polls, which a protocol would pay in each exchange.
    awaited = {message_id for message_id in grid.push_messages(messages) if message_id}
    replies: list[Message] = []
    started = last_heard = time.monotonic()
    while awaited and (timeout is None or time.monotonic() - last_heard < timeout):
        shortest, longest = POLL_SECONDS
        time.sleep(min(shortest + (time.monotonic() - started) / 10, longest))
        for reply in grid.pull_messages(awaited):
            awaited.discard(reply.metadata.reply_to_message_id)
            replies.append(reply)
            last_heard = time.monotonic()
    return replies


def send(grid: Grid, notes: Mapping[int, Note], like: Message, timeout: float | None) -> list[Message]:
    """Sends a note to each node, in a message that reaches the same handler as `like`."""
    kind, group = like.metadata.message_type, like.metadata.group_id
    messages = [Message(note.pack(), node, kind, group_id=group) for node, note in notes.items()]
    return exchange(grid, messages, timeout) if messages else []


def refusal(reply: Message) -> str | None:
    """The reason, if a node refuses because of how it is set up, and so will refuse again."""
    codes = ErrorCode.MOD_FAILED_PRECONDITION, ErrorCode.INVALID_FAB
    refuses = reply.has_error() and reply.error.code in codes and reply.error.reason != DROPPED_OUT
    return reply.error.reason if refuses else None


def read(replies: Iterable[Message], nodes: Iterable[int]) -> dict[int, Note]:
    """The note of each of the `nodes` that answered with one."""
    notes, silent = {}, set(nodes)
    for reply in replies:
        node = reply.metadata.src_node_id
        if node not in silent:
            continue
        silent.remove(node)
        if reply.has_error():
            log.warning("hushsum: node %d is out: %.300r", node, reply.error.reason)
            continue
        try:
            notes[node] = Note.unpack(reply.content)
        except MalformedError as error:
            log.warning("hushsum: node %d is out: %s; its ClientApp needs hushsum.flower.mod", node, error)
    for node in silent:
        log.warning("hushsum: node %d is out: it did not answer", node)
    return notes
