"""A plain TCP proxy before a port on loopback, which a test can take away."""

import select
import socket
import threading
from contextlib import ExitStack, suppress

from processor.localkafka import free_port


class Relay:
    """Inside its `with` block it relays. Outside, its connections are closed and new ones are refused."""

    def __init__(self):
        self.port, self.target_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.accepted = 0

    def __enter__(self):
        self.accepted, self._open = 0, True
        self._thread = threading.Thread(target=self._serve, args=[socket.create_server(("127.0.0.1", self.port))])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._open = False
        self._thread.join()

    def _serve(self, listener):
        other_end = {}
        with ExitStack() as sockets, listener:
            while self._open:
                for each in select.select([listener, *other_end], [], [], 0.05)[0]:
                    if each is listener:
                        client = sockets.enter_context(listener.accept()[0])
                        try:
                            server = sockets.enter_context(socket.create_connection(("127.0.0.1", self.target_port)))
                        except OSError:
                            client.close()
                            continue
                        other_end |= {client: server, server: client}
                        self.accepted += 1
                    elif each in other_end and not _pass_on(each, other_end[each]):
                        other_end.pop(other_end[each]).close()
                        other_end.pop(each).close()


def _pass_on(source, sink):
    with suppress(OSError):
        if data := source.recv(65536):
            sink.sendall(data)
            return True
    return False
