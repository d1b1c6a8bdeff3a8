"""A worker process: ``python server.py HANDLERS.py SOCKET PARENT AWAKE``.

It calls the functions of HANDLERS.py as its parent asks. It imports only the standard library, so
that it starts quickly and stays small.
"""

import os
import pickle
import resource
import runpy
import select
import signal
import socket
import sys
import threading
import time
from typing import Any


class Channel:
    """Whole messages over a stream socket. Raises OSError or EOFError once the far end is gone."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)
        self._unread = bytearray()

    def send(self, message: Any) -> None:
        data = pickle.dumps(message)
        self.socket.sendall(len(data).to_bytes(8, "little") + data)

    def has_message(self) -> bool:
        unread = self._unread
        return bool(unread) and len(unread) >= 8 + int.from_bytes(unread[:8], "little")

    def wait(self, seconds: float) -> bool:
        """Whether `fill` would return at once, after so long at most."""
        return bool(self._poll.poll(1000 * seconds))

    def expect(self, seconds: float) -> None:
        """Stay awake for so long, or until bytes come. Waking takes longer than a short kernel."""
        end = time.perf_counter() + seconds
        while seconds and not (self._unread or self.wait(0)) and time.perf_counter() < end:
            os.sched_yield()

    def fill(self) -> None:
        """Wait for more bytes."""
        if not (more := self.socket.recv(1 << 16)):
            raise EOFError
        self._unread += more

    def receive(self, keep: bool = False) -> Any:
        """With ``keep``, the next call returns the same message."""
        while not self.has_message():
            self.fill()
        end = 8 + int.from_bytes(self._unread[:8], "little")
        data = self._unread[8:end]
        if not keep:
            del self._unread[:end]
        return pickle.loads(data)


def _follow(parent: int) -> None:
    # Linux's parent-death signal is no use: it also comes when the thread that started us ends.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def main(script: str, descriptor: str, parent: str, awake: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_follow, args=(int(parent),), daemon=True).start()
    channel = Channel(socket.socket(fileno=int(descriptor)))
    handlers: dict[str, Any] = {}
    try:
        while True:
            name, *arguments = channel.receive()
            try:
                handlers = handlers or runpy.run_path(script)
                reply = True, handlers[name](*arguments)
            except Exception as error:
                reply = False, str(error) or repr(error)
            channel.send(reply)
            channel.expect(float(awake))
    except (EOFError, OSError):
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
