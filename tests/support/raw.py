"""Requests on plain sockets, for clients that behave worse than a library allows."""

import socket
from contextlib import suppress
from http.client import HTTPResponse


def sent(port, method, path, content=b""):
    """A connection on which the request has gone out, and nothing has been read."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=120)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    connection.sendall(head.encode() + content)
    return connection


def head_of(connection):
    """The answer's status and headers. Its body stays unread."""
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.headers


def received(connection):
    """All that comes until the server ends the connection."""
    pieces = []
    with suppress(ConnectionResetError):
        while piece := connection.recv(2**20):
            pieces.append(piece)
    return b"".join(pieces)
