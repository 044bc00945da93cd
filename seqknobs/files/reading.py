"""Reading users' files as UTF-8 text, JSON or records, with errors that name the file and the line."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from itertools import zip_longest
from pathlib import Path
from typing import Any

from seqknobs.errors import InputError
from seqknobs.files.limits import FILE_BYTES, RECORD_CHARACTERS
from seqknobs.files.records import Records, array_records, json_value, line_records, parquet_records

RECORD_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
SOURCE, TARGET = ".source", ".target"
_SPACE_BETWEEN_ITEMS = 4096

# Python's own error for a bad byte cannot tell its line. This turns it into a NUL, which no text has.
codecs.register_error("seqknobs.nul", lambda error: ("\0", error.end))  # type: ignore[attr-defined]


def read_text(path: Path, most_bytes: int = FILE_BYTES) -> str:
    """The file's text, without a byte order mark and with plain newlines."""
    with _open(path, most_bytes) as file:
        return "".join(_pieces(file, -1))


def read_lines(path: Path, most_bytes: int | None, most: int = FILE_BYTES) -> Iterator[str]:
    """Each line that `wc -l` counts, stripped. A carriage return ends a line only in a file with no line feed."""
    with _open(path, most_bytes, newline="\n") as file:
        for number, line in enumerate(_pieces(file, most + 1, by_line=True), 1):
            if len(line) > most:
                raise InputError(f"{path}, line {number}: more than {most:,} characters, the limit.")
            whole_file = number == 1 and not line.endswith("\n")
            yield from map(str.strip, line.removesuffix("\r").split("\r") if whole_file else [line])


def read_json(path: Path) -> Any:
    return json_value(read_text(path), path)


def read_records(path: Path, most_characters: int = RECORD_CHARACTERS) -> Records:
    """Each record of a file, with its place for error messages. The file's type chooses its reader here."""
    readers = {".parquet": parquet_records, SOURCE: _line_pairs}
    return readers.get(path.suffix.lower(), _json_records)(path, most_characters)


def _json_records(path: Path, most: int) -> Records:
    with _open(path) as file:
        if file.buffer.peek().removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            yield from array_records(_pieces(file, most + _SPACE_BETWEEN_ITEMS), path, most)
        else:
            yield from line_records(_pieces(file, most + 1, by_line=True), path, most)


def _line_pairs(source: Path, most: int) -> Records:
    """A record for each line of `NAME.source`, with the same line of `NAME.target` if that file exists."""
    targets = [path for path in source.parent.iterdir() if (path.stem, path.suffix.lower()) == (source.stem, TARGET)]
    paths = [source, *targets[:1]]
    for number, texts in enumerate(zip_longest(*(read_lines(path, None, most) for path in paths), fillvalue=""), 1):
        if all(texts):
            yield f"{source}, line {number}", dict(zip(("source", "target"), texts, strict=False))
        elif any(texts):
            raise InputError(
                f"{paths[texts.index('')]}, line {number}: no text, though the other file has some there. "
                "The two files must pair line by line."
            )


@contextmanager
def _open(path: Path, most_bytes: int | None = None, newline: str | None = None) -> Iterator["TextIOWrapper[Any]"]:
    try:
        if most_bytes and (size := path.stat().st_size) > most_bytes:
            raise InputError(f"{path} has {size:,} bytes, but the limit for such a file is {most_bytes:,}.")
        with path.open(encoding="utf-8-sig", errors="seqknobs.nul", newline=newline) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _pieces(file: TextIOWrapper, size: int, by_line: bool = False) -> Iterator[str]:
    """The text in pieces of at most `size` characters, so that a huge record is refused before it is all read."""
    line = 1
    while text := file.readline(size) if by_line else file.read(size):
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{file.name}, line {line}: not UTF-8 text. Save the file as UTF-8.")
        yield text
        line += 1 if by_line else text.count("\n")
