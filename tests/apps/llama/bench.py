"""llama.cpp on the emulator: its speed beside the CPU's, its start, and what distance costs it."""

import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import FORMATS, TELEWARP, complete, finish, free_port, model, on_cpu, on_gpu, running
from relay import BACK, FRONT, Relay

# Round trips take turns this often, so that a change in the machine's load reaches them all.
TURNS = 3


def token_times(runner, name, tokens, repeats, *options, **settings):
    """The seconds that a token took in each repetition, after llama-bench's own warm-up."""
    sizes = ("-p", "0", "-n", str(tokens), "-r", str(repeats), "-fa", "1", "-o", "json")
    done = runner("llama-bench", "-m", model(name), *sizes, *options, **settings)
    return [sample * 1e-9 / tokens for sample in json.loads(done.stdout)[0]["samples_ns"]]


def speed():
    print(f"{'Tokens a second':20}{'emulator':>10}{'baseline: CPU':>16}")
    for name in FORMATS:
        emulated = statistics.median(token_times(on_gpu, name, 3, 3))
        native = statistics.median(token_times(on_cpu, name, 3, 3, "--device", "none"))
        print(f"{name:20}{1 / emulated:10.2f}{1 / native:16.2f}", flush=True)


def start():
    print(f"{'Q8_0, to a token':20}{'seconds':>10}{'translated':>12}{'MB sent':>10}")
    with tempfile.TemporaryDirectory() as empty:
        for title in ("cold", "cached"):
            began = time.monotonic()
            stats = complete("Q8_0", 1, TELEWARP_CACHE=f"{empty}/kernels").stats
            took, sent = time.monotonic() - began, stats["bytes_sent"] / 1e6
            print(f"{title:20}{took:10.1f}{stats['kernels_translated']:12}{sent:10.1f}", flush=True)


@contextlib.contextmanager
def distant_pool():
    """A pool whose node is behind a relay. Gives the relay, and the settings of a client."""
    with contextlib.ExitStack() as stack:

        def serve(*arguments, **settings):
            command = [TELEWARP, *arguments, "--log", "error"]
            server = stack.enter_context(running(command, settings, stdout=subprocess.PIPE))
            return server.stdout.readline().split()[-1]

        keys = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "keys"
        finish([TELEWARP, "init", keys])
        pool = serve("scheduler", "--in-memory", "--listen", f"{BACK}:0", "--keys", keys)
        node, client = (
            {"TELEWARP_POOL": pool, "TELEWARP_TOKEN": (keys / name).read_text().strip()}
            for name in ("join.token", "admin.token")
        )
        agent, worker = (free_port(socket.SOCK_DGRAM) for _ in range(2))
        # A worker may outlive its client for a moment, and keep its port.
        relay = stack.enter_context(Relay({agent, worker, worker + 1}))
        ports = ("--listen", f"{BACK}:{agent}", "--worker-ports", f"{worker}-{worker + 1}")
        serve("node", "--emulate", "1", "--advertise", FRONT, *ports, **node)
        yield relay, client


def distance():
    def times(**settings):
        return token_times(on_gpu, "narrow", 4, 20, **settings)

    direct, relayed = [], {0: [], 1: [], 10: []}
    with distant_pool() as (relay, client):
        for _ in range(TURNS):
            direct += times()
            for milliseconds, samples in relayed.items():
                relay.round_trip = milliseconds / 1e3
                samples += times(**client)
    baseline = statistics.median(direct)
    print(f"{'A narrow model':20}{'ms a token':>12}{'quartiles':>16}{'added':>8}")
    rows = {"baseline: no relay": direct} | {
        f"{ms} ms round trip": it for ms, it in relayed.items()
    }
    for title, samples in rows.items():
        low, median, high = (1e3 * it for it in statistics.quantiles(samples))
        print(f"{title:20}{median:12.1f}{low:9.1f}{high:7.1f}{median - 1e3 * baseline:8.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, start, distance)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"no part is called {unknown.pop()!r}; there are: {', '.join(parts)}")
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()
