"""Time other projects' unmodified packages end to end, on Lite and on their own engines.

python -m benchmarks.clients [PROGRAM ...]

Each side is a process of its own with the same number of threads, and they take turns.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable

from tests.clients import environments
from tests.clients.catalog import CLIENTS
from tests.clients.harness import Client, Reply, check, running

TURN_SECONDS = 0.2


def turn(call: Callable[[], Reply]) -> float:
    """The median time of a call, after the other side's threads have stopped spinning."""
    time.sleep(0.1)
    times = [call().seconds]
    while sum(times) < TURN_SECONDS:
        times.append(call().seconds)
    return statistics.median(times)


def row(client: Client, rounds: int) -> str:
    with running(client, on_lite=False) as theirs, running(client, on_lite=True) as ours:
        for _ in range(2):  # these also warm both sides up
            check(client, ours(count=True), theirs())
        pairs = [(turn(theirs), turn(ours)) for _ in range(rounds)]
    own, lite = (1e3 * statistics.median(side) for side in zip(*pairs))
    ratio = statistics.median(their_time / our_time for their_time, our_time in pairs)
    version = environments.version(client.environment, client.package)
    return f"| `{client.package}` | {version} | {client.work} | {own:.1f} | {lite:.1f} | {ratio:.2f} |"


def main() -> None:
    by_name = {client.program: client for client in CLIENTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"any of {', '.join(by_name)}")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.programs) - set(by_name):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")
    print("| package | version | one call | own engine, ms | Lite, ms | ratio |", "| --- " * 6 + "|", sep="\n")
    for name in options.programs or by_name:
        print(row(by_name[name], options.rounds), flush=True)


if __name__ == "__main__":
    main()
