"""The listening socket. This module imports little, so a refusal or a busy port is reported at once."""

import ipaddress
import socket

from tuckerbox_store.errors import Misconfigured
from tuckerbox_store.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(settings: Settings, host: str, port: int) -> socket.socket:
    if not (settings.has_keys or is_loopback(host)):
        raise Misconfigured(
            f"--host {host} would let other machines in without a key; set TUCKERBOX_API_KEYS, "
            "for instance to the output of `openssl rand -hex 24`"
        )
    return _listener(host, port, shared=False)


def split(listener: socket.socket, count: int) -> list[socket.socket]:
    """So many on its address, among which the system spreads the connections.

    Of several processes on one socket, the first to wake would take a whole burst. The port was first held
    alone, which shows that no other service has it.
    """
    if count == 1:
        return [listener]
    host, port = listener.getsockname()[:2]
    listener.close()
    return [_listener(host, port, shared=True) for _ in range(count)]


def _listener(host: str, port: int, shared: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048, reuse_port=shared)
    except OSError as error:
        raise Misconfigured(f"cannot listen: {error.strerror}; choose another --host or --port") from error
    # The kernel would take megabytes of an answer ahead, so that a slow reader seemed to have stopped.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 256 * 1024)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
