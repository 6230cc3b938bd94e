"""A TCP proxy in front of a test's own Redis, which can lose a reply or drop pub/sub messages."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.lose_reply_to = []
        """The first request that holds one of these reaches Redis, and then its connection is cut."""
        self.drops_messages = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, doomed = socket.create_connection(("127.0.0.1", self._port)), threading.Event()
                for relay in (self._requests, self._replies):
                    threading.Thread(
                        target=self._relay, args=(relay, client, server, doomed), daemon=True
                    ).start()

    def _relay(self, relay, client, server, doomed):
        with suppress(OSError):
            relay(client, server, doomed)
        for each in (client, server):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _requests(self, client, server, doomed):
        while data := client.recv(1 << 20):
            if marker := next((each for each in self.lose_reply_to if each in data), None):
                self.lose_reply_to.remove(marker)
                doomed.set()
            server.sendall(data)

    def _replies(self, client, server, doomed):
        while data := server.recv(1 << 20):
            if doomed.is_set() and not data.startswith((b"-NOSCRIPT", b"$40\r\n")):
                return
            if not (self.drops_messages and data.startswith(b"*3\r\n$7\r\nmessage")):
                client.sendall(data)
