"""A loopback TCP relay that a test can break."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self.is_mute = False
        """While true, what clients send is lost, though they still hear the server."""
        self._target, self._sockets = ("127.0.0.1", target_port), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        cut, self._sockets = self._sockets, []
        for each in cut:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)
        self.is_mute = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, can_be_muted):
        with suppress(OSError):
            while data := source.recv(65536):
                if not (can_be_muted and self.is_mute):
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
