"""Files that appear whole or not at all, readable by their owner only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from ehr.errors import NearcaseError


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    if target.exists() and not target.is_file():  # a device would be replaced, not written to
        raise NearcaseError("invalid_input", f"{target} is not a regular file")
    target = target.resolve()
    if not target.parent.is_dir():
        raise NearcaseError("invalid_input", f"{target.parent}: No such folder")
    with NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", delete=False) as out:
        try:
            yield out
            out.flush()
            os.fsync(out.fileno())
            Path(out.name).replace(target)
        finally:
            Path(out.name).unlink(missing_ok=True)
