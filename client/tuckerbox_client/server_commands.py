"""`tuckerbox serve`, `api` and `worker`."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tuckerbox_store.settings import Settings

commands = typer.Typer()

Host = Annotated[str, typer.Option(help="Any address but loopback needs TUCKERBOX_API_KEYS.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
DataDir = Annotated[
    Path | None, typer.Option(help="Where data is kept. [default: TUCKERBOX_DATA_DIR, or ./tuckerbox-data]")
]
Demo = Annotated[bool, typer.Option("--demo", help="Load a small example and fit it, as the model `demo`.")]
Supervised = Annotated[bool, typer.Option(hidden=True)]


@commands.command()
def serve(host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None, demo: Demo = False) -> None:
    """Run the API and a worker, and restart either if it dies."""
    from tuckerbox_client.supervisor import supervise
    from tuckerbox_service.listening import listen

    with _configured(data_dir) as settings, listen(settings, host, port) as listener:
        shared = ["--supervised", "--data-dir", str(settings.data_dir)]
        api = ["api", *shared, "--socket", str(listener.fileno()), *(["--demo"] if demo else [])]
        raise typer.Exit(supervise({"api": (api, [listener.fileno()]), "worker": (["worker", *shared], [])}))


@commands.command()
def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = None,
    demo: Demo = False,
    supervised: Supervised = False,
    inherited: Annotated[int | None, typer.Option("--socket", hidden=True)] = None,
) -> None:
    """Run the HTTP API alone."""
    from tuckerbox_service.listening import listen

    with _configured(data_dir, supervised) as settings:
        listener = listen(settings, host, port) if inherited is None else socket.socket(fileno=inherited)
        from tuckerbox_service.server import run_api

        run_api(settings, listener, demo)


@commands.command()
def worker(data_dir: DataDir = None, supervised: Supervised = False) -> None:
    """Run a worker alone."""
    with _configured(data_dir, supervised) as settings:
        from tuckerbox_worker.main import run_worker

        raise typer.Exit(0 if run_worker(settings) else 1)


@contextmanager
def _configured(data_dir: Path | None, supervised: bool = False) -> Iterator["Settings"]:
    """Read the settings and set up the log. What stops a start becomes one line and an exit status."""
    from tuckerbox.errors import TuckerboxError
    from tuckerbox.machine import spare_address_space
    from tuckerbox_client.supervisor import MISCONFIGURED, end_with_supervisor
    from tuckerbox_store.errors import Misconfigured
    from tuckerbox_store.logs import configure_logging
    from tuckerbox_store.settings import load_settings

    spare_address_space()
    if supervised:
        end_with_supervisor()
    try:
        settings = load_settings(data_dir)
        configure_logging(settings)
        _find_room_for_kernels(settings.data_dir)
        yield settings
    except TuckerboxError as error:
        typer.echo(f"tuckerbox: {error}", err=True)
        raise typer.Exit(MISCONFIGURED if isinstance(error, Misconfigured) else 1) from None


def _find_room_for_kernels(data_dir: Path) -> None:
    """numba keeps compiled code beside the package, and fails at import if it has nowhere to write."""
    if not os.access(Path(__file__).parent, os.W_OK):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(data_dir.resolve() / "kernels"))
