"""A TCP relay on loopback, standing for the network between two hosts."""

import contextlib
import socket
import threading


class Link:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self._ends = []
        self._is_down = False
        self._held = threading.Lock()
        self.port = self._server.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._ends.append(self._server)
        self.drop()

    def drop(self):
        """Cut every connection. New ones get through."""
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def outage(self):
        self._is_down = True
        self.drop()
        try:
            yield
        finally:
            self._is_down = False

    def stall(self):
        """Within this, connections stay open and what they send is held back."""
        return self._held

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._server.accept()[0]
                if self._is_down:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._ends += near, far
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self._held:
                    pass
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
