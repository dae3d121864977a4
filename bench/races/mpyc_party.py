"""One of MPyC's computing parties in a median by bisection: `mpyc_party.py INPUTS.npy open|secret -P ...`.

Each input's owner compares it with the public pivot, and shares the bit. The count is then either opened, as
hushsum's committee does, or compared with the rank in secret. The party prints the result and its costs.
"""

import asyncio
import json
import sys
import time
from typing import Any

import numpy as np
from mpyc.runtime import mpc

STEPS = 16


def listen_on_loopback() -> None:
    """MPyC would listen on every interface."""
    loop: Any = asyncio.get_running_loop()
    create = loop.create_server
    loop.create_server = lambda factory, **options: create(factory, host="127.0.0.1", **options)


async def main() -> None:
    inputs, is_open = np.load(sys.argv[1]), sys.argv[2] == "open"
    (owners, values), parties = inputs.shape, len(mpc.parties)
    rank = owners // 2 + 1
    # The smallest types that hold a count, or its difference from the rank.
    number = mpc.SecFld(min_order=owners + 1) if is_open else mpc.SecInt(owners.bit_length())
    listen_on_loopback()
    await mpc.start()

    started, median = time.process_time(), np.zeros(values, np.int64)
    for step in reversed(range(STEPS)):
        pivot = median + (1 << step)
        # The owners are spread over the computing parties, and each shares its own bits.
        below = [(inputs[party::parties] < pivot).astype(int) for party in range(parties)]
        own = [bits if party == mpc.pid else np.zeros_like(bits) for party, bits in enumerate(below)]
        shared = [mpc.input(number.array(bits), senders=party) for party, bits in enumerate(own)]
        count = sum(mpc.np_sum(bits, axis=0) for bits in shared)
        if is_open:
            is_short = (await mpc.output(count)).value.astype(int) < rank
        else:
            is_short = (await mpc.output(count < rank)).astype(bool)
        median = np.where(is_short, pivot, median)
    cpu_s = time.process_time() - started

    await mpc.shutdown()
    print(json.dumps({"median": median.tolist(), "cpu_s": cpu_s}))


if __name__ == "__main__":
    mpc.run(main())
