"""One exchange with the nodes, through Flower's grid."""

import logging
import time
from collections.abc import Iterable, Mapping

from flwr.app import Message
from flwr.serverapp import Grid

from ._note import MalformedError, Note

log = logging.getLogger("flwr")

POLL_SECONDS = (0.005, 0.25)


def await_first_nodes(grid: Grid) -> None:
    """A strategy that is asked before a simulation has registered its nodes samples only two of them."""
    while not list(grid.get_node_ids()):
        log.info("hushsum: waiting for nodes to connect")
        time.sleep(1)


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


def ask(grid: Grid, notes: Mapping[int, Note], like: Message, timeout: float | None) -> dict[int, Note]:
    """Sends a note to each node, in a message that reaches the same handler as `like`."""
    kind, group = like.metadata.message_type, like.metadata.group_id
    messages = [Message(note.pack(), node, kind, group_id=group) for node, note in notes.items()]
    return read(exchange(grid, messages, timeout), notes) if messages else {}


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
