"""Files that appear whole or not at all, readable by their owner only. A killed writer leaves no part of one behind."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from filelock import FileLock, Timeout

from ehr.errors import NearcaseError

PARTIAL, _IN_USE = ".nearcase-partial-", "in-use.lock"


def _clear_partial(parent: Path) -> None:
    """Deletes the work folders whose process is gone, as after a power cut."""
    for lock in parent.glob(f"{PARTIAL}*/{_IN_USE}"):
        with suppress(Timeout, OSError), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)


@contextmanager
def work_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is deleted afterwards, even if this process is killed."""
    _clear_partial(parent)
    with TemporaryDirectory(prefix=PARTIAL, dir=parent.absolute()) as folder, FileLock(Path(folder, _IN_USE)):
        # The shell's input ends when this process does, however it ends. Only then does it delete the folder.
        sweeper = ["/bin/sh", "-c", 'read -r done || command -p rm -rf -- "$0"', folder]
        with subprocess.Popen(sweeper, stdin=subprocess.PIPE, start_new_session=True) as watching:
            try:
                yield Path(folder)
            finally:
                watching.communicate(b"\n")


def check_target(target: Path) -> None:
    if target.exists() and not target.is_file():  # a device would be replaced, not written to
        raise NearcaseError("invalid_input", f"{target} is not a regular file")
    if not (parent := target.resolve().parent).is_dir():
        raise NearcaseError("invalid_input", f"{parent}: No such folder")


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    check_target(target)
    target = target.resolve()
    with work_folder(target.parent) as folder:
        partial = folder / "partial"
        partial.touch(mode=0o600)
        with partial.open("w+b") as out:
            yield out
            out.flush()
            os.fsync(out.fileno())
        partial.replace(target)
