"""An API process."""

import gc
import socket
import tempfile
import threading
from functools import partial
from types import FrameType

import structlog
import uvicorn

from tuckerbox.queries.warm_up import warm_up
from tuckerbox_service.app import create_app
from tuckerbox_service.board import Board
from tuckerbox_service.context import Context
from tuckerbox_service.demo import load_demo
from tuckerbox_service.listening import url_of
from tuckerbox_service.protocol import Protocol
from tuckerbox_store.settings import Settings
from tuckerbox_store.store import Store

log = structlog.get_logger()


class _Server(uvicorn.Server):
    def __init__(self, context: Context) -> None:
        config = uvicorn.Config(
            create_app(context),
            http=partial(Protocol, patience=context.settings.stalled_body_seconds),  # type: ignore[arg-type]
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=8,
        )
        super().__init__(config)
        self._context = context

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, this does not raise the signal again at the end, so that clean-up runs."""
        self._context.watcher.closing = True
        self.should_exit = True


def run_api(settings: Settings, listener: socket.socket, board: Board, demo: bool = False) -> None:
    """Serve until SIGTERM or SIGINT."""
    store = Store(settings)
    tempfile.tempdir = str(store.scratch.own)  # the readers' temporary files then get swept as well
    try:
        if demo:
            with board.page("start").opened():  # so that one process loads it, and all wait for that
                load_demo(store)
        server = _Server(context := Context(store, board))
        threading.Thread(target=warm_up, daemon=True).start()
        gc.freeze()  # or each full collection walks every imported module, for tens of milliseconds
        log.info("serving", url=url_of(listener), process=board.number)
        server.run([listener])
        context.metrics.post()
    finally:
        store.close()
