"""One log format for Tuckerbox and its libraries: text on a terminal, JSON lines elsewhere."""

import logging
import sys

import structlog
from structlog.typing import Processor

from tuckerbox_store.settings import Settings

# At INFO these repeat what Tuckerbox logs itself, and httpx would print webhook URLs, which may hold tokens.
_CHATTY = ("alembic", "celery", "httpcore", "httpx", "kombu", "python_multipart", "uvicorn")


def configure_logging(settings: Settings) -> None:
    fields: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*fields, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(_renderer(settings), foreign_pre_chain=fields))
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
    logging.captureWarnings(True)
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)


def _renderer(settings: Settings) -> Processor:
    on_terminal = sys.stderr.isatty()
    if settings.log_format == "text" or (settings.log_format == "auto" and on_terminal):
        return structlog.dev.ConsoleRenderer(
            colors=on_terminal, exception_formatter=structlog.dev.plain_traceback
        )
    return structlog.processors.JSONRenderer()
