"""The JSON values of a file: one to a line, or laid out over many lines, or in one list."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import ijson  # type: ignore[import-untyped,unused-ignore]

from ehr.encounter import parse_json
from ehr.errors import NearcaseError
from ehr.readers.files import open_text
from ehr.readers.reading import Reading

WHOLE = 1 << 24  # characters; a longer document is streamed
_BLOCK = 1 << 16
_ONE_A_LINE = re.compile(r"\s*(?:[^\s{\[]|\{[^\n]*[^\s\[,:][ \t]*\n\s*\{|\{[^\n]*\}\s*\n\s*(?![\s,\]}]))")
_EXPORTED = re.compile(r'\{(?:"patient_id":[^\n]*)?"timeline":\{')  # its first line may be longer than WHOLE
_NEXT = re.compile(r"\S")


def _laid_out(text: str, path: Path) -> Iterator[tuple[Any, str]]:
    decoder, end, line = json.JSONDecoder(), 0, 1
    while start := _NEXT.search(text, end):
        try:
            value, stop = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            at = f"line {getattr(error, 'lineno', line)}: Not valid JSON: {getattr(error, 'msg', 'it is too large')}"
            raise NearcaseError("invalid_json", f"{path}, {at}") from None
        line += text.count("\n", end, start.start())
        if isinstance(value, list):
            yield from ((item, f"{path}, item {number}") for number, item in enumerate(value, 1))
        else:
            yield value, f"{path}, line {line}"
        line += text.count("\n", start.start(), stop)
        end = stop


def _streamed(blocks: Iterator[str], is_list: bool, path: Path) -> Iterator[tuple[Any, str]]:
    """A list's items, or a FHIR Bundle's entries, each in a Bundle of its own."""
    source, number = ijson.from_iter(block.encode() for block in blocks), 0
    items = ijson.items(source, "item" if is_list else "entry.item", use_float=True, multiple_values=True)
    try:
        for number, item in enumerate(items, 1):
            yield item if is_list else {"resourceType": "Bundle", "entry": [item]}, f"{path}, item {number}"
    except ijson.JSONError:
        raise NearcaseError("invalid_json", f"{path}, item {number + 1}: Not valid JSON") from None
    if not number:
        raise NearcaseError("invalid_json", f"{path}: A file this long must be a list, a Bundle, or a value to a line")


def _links(start: str, path: Path) -> Iterator[tuple[Any, str]]:
    """The links before a streamed Bundle's entries, which say whether it is one page of several."""
    with suppress(ijson.JSONError):  # the start is only a part of the document
        for links in islice(ijson.items(start.encode(), "link"), 1):
            yield {"resourceType": "Bundle", "link": links}, str(path)


def documents(path: Path, reading: Reading) -> Iterator[tuple[Any, str]]:
    """Each value with its place."""
    with open_text(path) as text:
        start = text.read(WHOLE)
        if _ONE_A_LINE.match(start) or _EXPORTED.match(start):
            del start
            text.seek(0)
            for number, line in enumerate(text, 1):
                try:
                    value = parse_json(line)
                except NearcaseError as error:
                    if line.strip(" \t\n\ufeff\x1a"):
                        reading.reject(error, f"{path}, line {number}")
                else:
                    yield value, f"{path}, line {number}"
        elif len(start) < WHOLE:
            yield from _laid_out(start, path)
        else:
            blocks = chain([start], iter(lambda: text.read(_BLOCK), ""))
            yield from _links(start, path)
            yield from _streamed(blocks, start.lstrip().startswith("["), path)
