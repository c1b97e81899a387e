"""A plain TCP proxy before a port on loopback, which a test can take away."""

from processor.localkafka import free_port
from tests.support.switchboard import HOST, Switchboard


class Relay:
    """Inside its `with` block it relays. Outside, its connections are closed and new ones are refused."""

    def __init__(self):
        self.port, self.target_port = free_port(), free_port()
        self.url = f"http://{HOST}:{self.port}"

    @property
    def accepted(self):
        return self._switchboard.accepted

    def __enter__(self):
        self._switchboard = Switchboard()
        self._switchboard.listen({self.port: self.target_port})
        return self

    def __exit__(self, *_):
        self._switchboard.close()
