"""Runs all three shapes between network namespaces, with delay, loss and partitions.

    cargo build --release && sudo python scripts/namespaces.py

Each site gets a namespace whose link adds 20 ms each way and loses 1% of the packets. The namespaces have
no route to anything else. It needs NumPy and Debian's iproute2, nftables, time, vde-switch and
vde-wirefilter.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from sites import Sites, release_build, succeed

PARTIES = 5
SERVER = PARTIES
VICTIM = 4
DELAY_MS = "20+2"
LOSS_PERCENT = 1
TIMEOUT_S = 20

# Long enough that the connections are declared dead, and short enough to fit in a round.
SHORT_PARTITION_S = 11

SEARCH = "median --bits 6 --range 1"
SHAPES = {
    "server": ("mean", 30_000),
    "peers": (SEARCH, 10_000),
    "relay": (f"{SEARCH} --relay --on-exit continue", 5_000),
}


def address(site: int) -> str:
    return f"10.77.0.{site + 1}"


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.02)


class Network:
    """A namespace for each site, and one for the bridge and the delay lines between them."""

    def __init__(self, name: str, folder: Path, cleanup: ExitStack) -> None:
        self.name, self.cleanup = f"hushsum-{os.getpid()}-{name}", cleanup
        for site in ["switch", *range(PARTIES + 1)]:
            subprocess.run(["ip", "netns", "add", f"{self.name}-{site}"], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", f"{self.name}-{site}"], check=True)
        self.run("switch", "ip link add lan up type bridge")
        for site in range(PARTIES + 1):
            self.connect(site, folder / f"hub-{site}")

    def inside(self, site: int | str) -> list[str]:
        return ["ip", "netns", "exec", f"{self.name}-{site}"]

    def run(self, site: int | str, *commands: str) -> None:
        for command in commands:
            subprocess.run([*self.inside(site), *command.split()], check=True)

    def background(self, command: str) -> None:
        # Both programs end when their standard input does.
        quiet, args = subprocess.DEVNULL, [*self.inside("switch"), *command.split()]
        child = subprocess.Popen(args, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        self.cleanup.enter_context(child)
        self.cleanup.callback(child.kill)

    def connect(self, site: int, hub: Path) -> None:
        """The path is: the site, a bridge of its own, a tap, the delay line, another tap, the LAN."""
        self.run(
            "switch",
            f"ip link add own{site} up type bridge",
            f"ip link add wire{site} up master own{site} type veth peer eth0 netns {self.name}-{site}",
            f"ip tuntap add near{site} mode tap",
            f"ip tuntap add far{site} mode tap",
            f"ip link set near{site} up master own{site}",
            f"ip link set far{site} up master lan",
        )
        self.background(f"vde_switch --hub --tap near{site} --sock {hub}")
        wait_for((hub / "ctl").exists)
        self.background(f"wirefilter -v {hub}:tap://far{site} -d {DELAY_MS}")
        self.run(
            site,
            f"ip address add {address(site)}/24 dev eth0",
            "ip link set eth0 up",
            "nft add table ip faults",
            "nft add chain ip faults loss { type filter hook input priority 0 ; }",
            f"nft add rule ip faults loss numgen random mod 100 < {LOSS_PERCENT} drop",
        )

    def cut_off(self, site: int) -> None:
        """Drops its packets silently, as a real partition does."""
        self.run("switch", f"ip link set far{site} nomaster")

    def heal(self, site: int) -> None:
        self.run("switch", f"ip link set far{site} master lan")


def run_shape(binary: Path, name: str) -> str:
    settings, dim = SHAPES[name]
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        network = Network(name, folder, cleanup)
        sites = cleanup.enter_context(
            Sites(binary, folder, f"{settings} --timeout {TIMEOUT_S}", PARTIES, dim)
        )
        # The server's entry comes first in the file, even as a comment.
        order = iter([SERVER, *range(PARTIES)])
        text = re.sub(r'(?<=address = ")127\.0\.0\.1', lambda _: address(next(order)), sites.file.read_text())
        sites.file.write_text(text)
        return "\n".join(
            f"{name:6} {fault:9} {run_fault(sites, network, fault)}"
            for fault in ("lossy", "healed", "cut-off")
        )


def run_fault(sites: Sites, network: Network, fault: str) -> str:
    start = time.monotonic()
    processes = [sites.join(party, fault, network.inside(party)) for party in range(PARTIES)]
    processes += sites.serve(fault, network.inside(SERVER))
    if fault != "lossy":
        wait_for(lambda: "started" in processes[VICTIM].log.read_text())
        time.sleep(0.2)
        network.cut_off(VICTIM)
    if fault == "healed":
        time.sleep(SHORT_PARTITION_S)
        network.heal(VICTIM)
    if fault == "cut-off":
        victim = processes.pop(VICTIM).wait()
        assert victim.status == 3, victim.log

    ended = succeed(processes)
    report, breaks = ended[0].report, sum(end.log.count("connection broken") for end in ended)
    expected = [party for party in range(PARTIES) if fault != "cut-off" or party != VICTIM]
    assert all(end.report["included"] == expected for end in ended), [end.report for end in ended]
    error = sites.error(report)
    assert error <= (1e-6 if report["rule"] == "mean" else 2**-6), error
    missing = "".join(f"; {party['name']}: {party['detail']}" for party in report["left_out"])
    seconds = time.monotonic() - start
    return f"{seconds:5.1f} s, error {error:.0e}, {len(expected)} included, {breaks} breaks noticed{missing}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=release_build())
    binary = parser.parse_args().binary
    with ThreadPoolExecutor(len(SHAPES)) as threads:
        for lines in threads.map(lambda name: run_shape(binary, name), SHAPES):
            print(lines, flush=True)


if __name__ == "__main__":
    main()
