"""Client quotas, which confluent-kafka cannot set."""

import socket
import struct

_ALTER_CLIENT_QUOTAS = 49


def set_quotas(bootstrap, client_id, **rates):
    """Sets `consumer_byte_rate` or `producer_byte_rate` for one client ID, or removes it for None.

    The first broker listed must be up. The others hear of it a moment later.
    """
    body = struct.pack(">hhi", _ALTER_CLIENT_QUOTAS, 0, 1) + _text("tests")
    body += struct.pack(">ii", 1, 1) + _text("client-id") + _text(client_id) + struct.pack(">i", len(rates))
    body += b"".join(_text(name) + struct.pack(">d?", rate or 0, rate is None) for name, rate in rates.items())
    body += struct.pack(">?", False)
    host, port = bootstrap.split(",")[0].split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection, connection.makefile("rb") as stream:
        connection.sendall(struct.pack(">i", len(body)) + body)
        answer = stream.read(int.from_bytes(stream.read(4)))
    if len(answer) < 14 or answer[12:14] != bytes(2):
        raise OSError(f"the quotas were not set: {answer!r}")


def _text(text):
    return struct.pack(">h", len(text.encode())) + text.encode()
