"""A segment on disk: written once, checked when opened, and mapped so that all workers share its pages."""

import json
import mmap
import os
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import faiss
import numpy as np
import xxhash
from numpy.typing import NDArray

from index.blocks import Blocks, read_only
from index.clustering import arrange
from index.postings import Postings
from index.rows import Bytes, Rows, concatenate
from index.segment import Directory, Segment, all_live, build

_FORMAT = 5  # part of the checksum, so a snapshot in another layout is rebuilt
_MANIFEST, _ARRAYS, _CODES = "manifest", "arrays", "codes.faiss"
_PARTS = (Blocks, Postings, Directory)
_ALIGNMENT = 64
_PIECE = 2**25  # bytes hashed at a time
_HASH_THREADS = 4


class DamagedSnapshot(Exception):
    """The snapshot is missing, cut short, changed or renamed, and must be written again."""


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Segment):
    holder: Any = None  # the FAISS index, which owns the mapping of the packed codes

    @staticmethod
    def open(folder: Path) -> "Snapshot":
        """Checks every byte, and maps the files. The result outlives the folder."""
        try:
            checksum, _, manifest = (folder / _MANIFEST).read_bytes().partition(b"\n")
            mapped = _map(folder / _ARRAYS)
            if checksum != _checksum(folder.name, manifest, mapped, _map(folder / _CODES)):
                raise DamagedSnapshot(f"the snapshot {folder} does not match its checksum")
            holder: Any = faiss.read_index_binary(str(folder / _CODES), faiss.IO_FLAG_MMAP_IFC)
        except (OSError, ValueError, RuntimeError) as error:
            raise DamagedSnapshot(f"the snapshot {folder} cannot be read: {error}") from error
        described = json.loads(manifest)
        arrays: dict[str, Any] = {
            name: np.ndarray(shape, dtype, mapped, offset)
            for name, (shape, dtype, offset) in described["arrays"].items()
        }
        size = holder.ntotal
        codes = faiss.rev_swig_ptr(holder.xb.data(), size * holder.code_size) if size else np.empty(0, np.uint8)
        arrays["Blocks.codes"] = read_only(codes.reshape(size, holder.code_size))
        parts: list[Any] = [part(*(arrays[f"{part.__name__}.{name}"] for name in part._fields)) for part in _PARTS]
        blocks, postings, directory = parts
        return Snapshot(tuple(described["widths"]), blocks, postings, directory, all_live(size), size, holder=holder)


def write_snapshot(folder: Path, chunks: Iterable[Rows], device: str = "cpu") -> None:
    """Writes the rows of one or more chunks to `folder`, replacing what is there. A failure leaves nothing new."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as beside:
        draft = Path(beside, "new")
        draft.mkdir(mode=0o700)
        manifest = _write_arrays(draft, chunks, device)
        with _create(draft / _MANIFEST) as file:
            checksum = _checksum(folder.name, manifest, _map(draft / _ARRAYS), _map(draft / _CODES))
            file.write(checksum + b"\n" + manifest)
        for path in (*draft.iterdir(), draft):
            _sync(path)
        with suppress(FileNotFoundError):
            folder.rename(Path(beside, "old"))
        draft.rename(folder)
    _sync(folder.parent)


def _write_arrays(draft: Path, chunks: Iterable[Rows], device: str) -> bytes:
    """Writes all but the manifest, and returns that."""
    with _create(draft / _ARRAYS) as file:
        rows, widths = _stream_vectors(chunks, file)
        parts = build(rows, *arrange(rows.codes, device))
        places = {"Blocks.vectors": ((file.tell(),), "|u1", 0)}
        for part in parts:
            for name, array in part._asdict().items():
                if name not in ("vectors", "codes"):
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    places[f"{type(part).__name__}.{name}"] = (array.shape, array.dtype.str, file.tell())
                    _write(file, array)
    _write_codes(draft / _CODES, parts[0].codes)
    return json.dumps({"widths": widths, "arrays": places}).encode()


def _stream_vectors(chunks: Iterable[Rows], file: BinaryIO) -> tuple[Rows, tuple[int, int]]:
    """Vectors are most of the bytes, and keep their order, so they go straight to the file. The rest is returned."""
    rest, widths = [], set()
    for chunk in chunks:
        widths.add(chunk.widths)
        _write(file, chunk.vectors)
        # Copied, since a column may be a view that keeps the vectors' memory alive.
        rest.append(concatenate([replace(chunk, vectors=chunk.vectors[:0])]))
    if len(widths) != 1:
        raise ValueError("a snapshot needs at least one chunk, and all its chunks need the same widths")
    return concatenate(rest), widths.pop()


def _write_codes(path: Path, codes: Bytes) -> None:
    holder = faiss.IndexBinaryFlat(8 * codes.shape[1])
    holder.add(codes)
    # FAISS's own writer only prints the error if the disk fills as it closes the file.
    with _create(path) as file:
        _write(file, faiss.serialize_index_binary(holder))


def _write(file: BinaryIO, array: NDArray[Any]) -> None:
    file.write(np.ascontiguousarray(array).reshape(-1).data)


def _create(path: Path) -> BinaryIO:
    path.touch(mode=0o600)
    return path.open("wb")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _map(path: Path) -> memoryview:
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, which spare a search most page lookups
        mapped.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(mapped)


def _checksum(name: str, manifest: bytes, *files: memoryview) -> bytes:
    whole = xxhash.xxh3_128(json.dumps([_FORMAT, name, [len(file) for file in files]]).encode() + manifest)
    pieces = (file[start : start + _PIECE] for file in files for start in range(0, len(file), _PIECE))
    with ThreadPoolExecutor(_HASH_THREADS) as pool:
        for digest in pool.map(xxhash.xxh3_128_digest, pieces):
            whole.update(digest)
    return whole.hexdigest().encode()
