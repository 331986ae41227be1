"""`tuckerbox serve`, `api`, `worker` and `compile`."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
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
Demo = Annotated[bool, typer.Option("--demo", help="Fit two small examples, `demo` and `demo-routes`.")]
Supervised = Annotated[bool, typer.Option(hidden=True)]
_PROCESSES = "How many API processes. [default: TUCKERBOX_API_PROCESSES, or one for {}, up to 4]"

MOST_PROCESSES = 4  # by default, since each may open 15 of PostgreSQL's usual 100 connections
BYTES_A_PROCESS = 2 * 2**30  # of the machine's memory, by default


@commands.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = None,
    demo: Demo = False,
    processes: Annotated[int | None, typer.Option(min=1, help=_PROCESSES.format("every two cores"))] = None,
) -> None:
    """Run the API and a worker, and restart whatever dies."""
    from tuckerbox_service.listening import listen

    with _configured(data_dir) as settings, listen(settings, host, port) as listener:
        count = processes or settings.api_processes or _usual_processes(cores_each=2)
        raise typer.Exit(_supervise(settings, listener, count, demo, with_worker=True))


@commands.command()
def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = None,
    demo: Demo = False,
    processes: Annotated[int | None, typer.Option(min=1, help=_PROCESSES.format("each core"))] = None,
    supervised: Supervised = False,
    inherited: Annotated[int | None, typer.Option("--socket", hidden=True)] = None,
    board: Annotated[int | None, typer.Option(hidden=True)] = None,
    number: Annotated[int, typer.Option(hidden=True)] = 0,
) -> None:
    """Run the HTTP API alone."""
    from tuckerbox_service.board import Board
    from tuckerbox_service.listening import listen

    with _configured(data_dir, supervised) as settings:
        listener = listen(settings, host, port) if inherited is None else socket.socket(fileno=inherited)
        count = processes or settings.api_processes or _usual_processes(cores_each=1)
        if count > 1 and not supervised:
            raise typer.Exit(_supervise(settings, listener, count, demo, with_worker=False))
        from tuckerbox_service.server import run_api

        run_api(settings, listener, Board(board, number, count) if count > 1 else Board(), demo)


@commands.command()
def worker(data_dir: DataDir = None, supervised: Supervised = False) -> None:
    """Run a worker alone."""
    with _configured(data_dir, supervised) as settings:
        from tuckerbox_worker.main import run_worker

        raise typer.Exit(0 if run_worker(settings) else 1)


@commands.command("compile")
def compile_kernels(data_dir: DataDir = None) -> None:
    """Compile the numerical kernels now, as when building an image. The service does so when it starts."""
    with _configured(data_dir):
        from tuckerbox import warming
        from tuckerbox.queries.warm_up import warm_up

        for step in (*warming.STEPS, warm_up):
            step()


def _usual_processes(cores_each: int) -> int:
    from tuckerbox.machine import usable_cores, usable_memory

    return max(min(usable_cores() // cores_each, usable_memory() // BYTES_A_PROCESS, MOST_PROCESSES), 1)


def _supervise(
    settings: "Settings", listener: socket.socket, count: int, demo: bool, with_worker: bool
) -> int:
    from tuckerbox_client.supervisor import Role, supervise
    from tuckerbox_service.board import new_board
    from tuckerbox_service.listening import split

    with new_board() as board, ExitStack() as listening:
        common, roles = ["--supervised", f"--data-dir={settings.data_dir}"], dict[str, Role]()
        api = ["api", *common, f"--board={board.fileno()}", f"--processes={count}", *["--demo"] * demo]
        for number, own in enumerate(map(listening.enter_context, split(listener, count))):
            arguments = [*api, f"--socket={own.fileno()}", f"--number={number}"]
            roles[f"api {number}"] = arguments, [own.fileno(), board.fileno()]
        if with_worker:
            roles["worker"] = ["worker", *common], []
        # While they stay open, new connections wait in vain rather than go elsewhere.
        return supervise(roles, on_stop=listening.close)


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
    """numba keeps compiled code in NUMBA_CACHE_DIR or beside the package, and uses none that is read-only."""
    given, own = os.environ.get("NUMBA_CACHE_DIR"), data_dir.resolve() / "kernels"
    if not (usual := Path(given or Path(__file__).parent)).exists() or os.access(usual, os.W_OK):
        return
    os.environ["NUMBA_CACHE_DIR"] = str(own)
    if given and not own.exists():
        with suppress(OSError):  # another process was quicker, or the store will say what is wrong
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with TemporaryDirectory(dir=data_dir) as folder:
                for file in usual.glob("*/*.nb?"):
                    (copy := Path(folder, "kernels", file.relative_to(usual))).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    copy.write_bytes(file.read_bytes())
                Path(folder, "kernels").rename(own)
