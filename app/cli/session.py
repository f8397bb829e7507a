"""What commands share: the open store with its audit record, and the terminal."""

import getpass
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from app.service import Service
from app.settings import Settings, read_settings
from app.store import audit
from app.store.audit import Event
from ehr.errors import NearcaseError

# Any other command would take a mistyped NEARCASE_HOME for an empty store.
_MAY_CREATE_A_STORE = {"demo", "load", "serve", "keys create", "models import", "terminology add", "cluster init"}
# These read every record or a model before they commit anything, so one that is killed must still have left an entry.
_RECORDED_AT_START = {"backup", "restore", "demo", "train", "evaluate"}
_RECORDED_AT_START |= {"models activate", "models delete", "models export", "cluster init"}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def command_event(command: str, target: object = None) -> Event:
    event = Event(f"nearcase {command}", _user(), client="command line", request_id=secrets.token_hex(8))
    event.target = None if target is None else os.fsencode(str(target)).decode(errors="replace")
    return event


@contextmanager
def audited(command: str, target: object = None, settings: Settings | None = None) -> Iterator[tuple[Service, Event]]:
    """Opens the store, and records the command when it ends, however it ends."""
    service = Service(settings or read_settings(), create=command in _MAY_CREATE_A_STORE)
    event = command_event(command, target)
    try:
        if command in _RECORDED_AT_START:
            audit.record(service.store.audit, replace(event, outcome="started"))
        yield service, event
    except BaseException as error:
        event.outcome = error.code if isinstance(error, NearcaseError) else "failed"
        with suppress(NearcaseError):  # the first cause is the one to report
            audit.conclude(service.store, event)
        raise
    else:
        audit.conclude(service.store, event)
        if event.committed:
            with suppress(NearcaseError):  # a pending entry is safe where it is
                audit.settle(service.store)
    finally:
        service.store.close()


def note_patients(service: Service, event: Event, patients: Iterable[str]) -> None:
    """Records one batch of a long command. The command's last entry, with the same request id, has its outcome."""
    audit.record(service.store.audit, replace(event, outcome="batch", patients=list(patients)))


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """A bar on a terminal. Elsewhere, a line for each stage."""
    console, stages = Console(stderr=True), set()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    quiet = not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=quiet, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)

        def show(stage: str, share: float | None) -> None:
            bar.update(task, description=stage, completed=share, total=None if share is None else 1.001)
            if quiet and share is not None and stage not in stages:
                stages.add(stage)
                say(f"{stage}...")

        yield show


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000).print(table)
