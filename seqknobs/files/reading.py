"""Reading text, JSON and records from users' files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqknobs.errors import InputError
from seqknobs.files.limits import FILE_BYTES, RECORD_CHARACTERS
from seqknobs.files.records import json_records, json_value, parquet_records
from seqknobs.files.text_file import open_text


def read_text(path: Path, most_bytes: int = FILE_BYTES) -> str:
    """A UTF-8 file's text, without a byte order mark and with plain newlines."""
    with open_text(path) as file:
        return file.read_all(most_bytes)


def read_json(path: Path) -> Any:
    return json_value(read_text(path), path)


def read_records(path: Path, most_characters: int = RECORD_CHARACTERS) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, a JSON array or a Parquet file, after its place for error messages."""
    if path.suffix.lower() == ".parquet":
        yield from parquet_records(path, most_characters)
        return
    with open_text(path) as file:
        for place, record in json_records(file, most_characters):
            if not isinstance(record, dict):
                raise InputError(f"{place}: expected a JSON object, got {record!r:.60}.")
            yield place, record


def read_lines(path: Path, most_bytes: int = FILE_BYTES) -> Iterator[str]:
    """Each line of a text file, stripped."""
    with open_text(path, newline="\n") as file:
        file.check_size(most_bytes)
        yield from file.lines(most_bytes)
