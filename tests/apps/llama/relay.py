"""A UDP relay on loopback that delays every datagram, as a long link would."""

import collections
import contextlib
import select
import socket
import threading
import time

# Clients find the node's ports at FRONT, and the node itself listens at BACK.
FRONT, BACK = "127.0.0.2", "127.0.0.1"
BUFFER_BYTES = 4 << 20


def bound(address):
    end = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    end.bind(address)
    return end


class Relay(contextlib.AbstractContextManager):
    """Forwards some ports until its block ends. `round_trip`, in seconds, may be set at any time."""

    def __init__(self, ports):
        self.round_trip = 0.0
        self._fronts = {bound((FRONT, port)): port for port in ports}
        # Each client of each front has its own socket towards the node.
        self._backs = {}
        self._clients = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        for end in (*self._fronts, *self._clients):
            end.close()

    def _route(self, end, sender):
        """The socket that passes on what `end` has from `sender`, and to whom."""
        if end in self._clients:
            return self._clients[end]
        if (end, sender) not in self._backs:
            back = self._backs[end, sender] = bound((BACK, 0))
            self._clients[back] = (end, sender)
        return self._backs[end, sender], (BACK, self._fronts[end])

    def _serve(self):
        held = collections.deque()
        while not self._stopping.is_set():
            # Unlike poll and epoll, select keeps time in microseconds.
            wait = max(held[0][0] - time.monotonic(), 0) if held else 0.1
            for end in select.select([*self._fronts, *self._clients], [], [], wait)[0]:
                with contextlib.suppress(BlockingIOError):
                    for _ in range(64):
                        data, sender = end.recvfrom(1 << 16, socket.MSG_DONTWAIT)
                        due = time.monotonic() + self.round_trip / 2
                        held.append((due, data, *self._route(end, sender)))
            while held and held[0][0] <= time.monotonic():
                _, data, end, receiver = held.popleft()
                end.sendto(data, receiver)
