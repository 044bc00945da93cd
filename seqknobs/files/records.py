"""The values in JSON, JSON Lines and Parquet files, each after its place in the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqknobs.errors import InputError
from seqknobs.files.limits import NESTING
from seqknobs.files.text_file import TextFile

_SPACE = re.compile(r"\s*")
_FORMS = " Records are JSON objects, one on each line or all in one array, or the rows of a .parquet file."
_PARQUET_ROWS = 256


def json_value(text: str, path: Path, line: int = 1, advice: str = "") -> Any:
    """The one value in `text`, which starts at `line`."""
    try:
        value, end = _decode(text, len(text) - len(text.lstrip()))
        if text[end:].strip():
            raise json.JSONDecodeError("Extra data", text, _skip_space(text, end))
    except ValueError as error:
        raise _refusal(error, path, line, 0, advice) from error
    return value


def json_records(file: TextFile, most: int) -> Iterator[tuple[str, Any]]:
    """Reads no more than a few times `most` characters ahead."""
    first = True
    while True:
        line, text = file.line, file.read_line(most + 1)
        if not text:
            return
        if text.isspace():
            continue
        if first and text.lstrip().startswith("["):
            yield from _Array(file, text, line, most).items()
            return
        first, text = False, text.removesuffix("\n")
        if len(text) > most:
            raise _too_long(f"{file.path}, line {line}", most)
        yield f"{file.path}, line {line}", json_value(text, file.path, line, _FORMS)


def parquet_records(path: Path, most: int) -> Iterator[tuple[str, Any]]:
    import pyarrow
    from pyarrow import parquet

    number = 0
    try:
        with path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            _unique([(name, column) for column, name in enumerate(file.schema_arrow.names)])
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                if group.num_rows and group.total_byte_size > most * group.num_rows:
                    raise ValueError(f"its rows have more than {most:,} bytes each, the limit for a record")
                for batch in file.iter_batches(_PARQUET_ROWS, [index], use_threads=False):
                    for row in batch.to_pylist(maps_as_pydicts="strict"):
                        number += 1
                        yield f"{path}, row {number}", row
    except (OSError, ValueError, KeyError, OverflowError, pyarrow.ArrowException) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path} as Parquet, from row {number + 1}: {reason}.") from error


class _Array:
    """A window on a JSON array, which always holds a whole record of the allowed size."""

    def __init__(self, file: TextFile, text: str, line: int, most: int) -> None:
        self.file, self.text, self.line, self.most = file, text, line, most
        self.at, self.ended = 0, False

    def items(self) -> Iterator[tuple[str, Any]]:
        try:
            self._take("[")
            number = 0
            while not self._take("]"):
                if number and not self._take(","):
                    raise json.JSONDecodeError("Expecting ',' or ']'", self.text, self.at)
                number += 1
                self._look_ahead()
                place = f"{self.file.path}, line {self.line}, item {number}"
                yield place, self._value(place)
            self._look_ahead()
            if self.at < len(self.text):
                raise json.JSONDecodeError("Extra data", self.text, self.at)
        except InputError:
            raise
        except ValueError as error:
            raise _refusal(error, self.file.path, self.line, self.at, _FORMS) from error

    def _value(self, place: str) -> Any:
        try:
            value, end = _decode(self.text, self.at)
        except json.JSONDecodeError as error:
            left_the_window = error.msg.startswith("Unterminated") and not self.ended
            if left_the_window or error.pos - self.at > self.most:
                raise _too_long(place, self.most) from error
            raise
        if end - self.at > self.most:
            raise _too_long(place, self.most)
        self._move(end)
        return value

    def _take(self, mark: str) -> bool:
        self._look_ahead()
        found = self.text.startswith(mark, self.at)
        self.at += found
        return found

    def _look_ahead(self) -> None:
        self._move(_skip_space(self.text, self.at))
        while not self.ended and len(self.text) - self.at < 2 * self.most:
            more = self.file.read(2 * self.most)
            self.text, self.at, self.ended = self.text[self.at :] + more, 0, not more
            self._move(_skip_space(self.text, 0))

    def _move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to


def _skip_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        for key, value in pairs:
            if value is not mapping[key] and value != mapping[key]:
                raise ValueError(f"{key!r:.60} is given twice, with different values")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
        if not _nests_too_deeply(value):
            return value, end
    except RecursionError:
        pass
    raise ValueError(f"nested more than {NESTING} levels deep, which is the limit")


def _nests_too_deeply(value: Any) -> bool:
    level = [[value]]
    for _ in range(NESTING + 1):
        level = [
            child.values() if type(child) is dict else child  # type: ignore[misc]
            for parent in level
            for child in parent
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def _refusal(error: ValueError, path: Path, line: int, start: int, advice: str) -> InputError:
    """`line` is that of the position `start`, where decoding began."""
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{path}, in the value that starts on line {line}: {error}.")
    line += error.doc.count("\n", start, error.pos)
    near = error.doc[error.pos : error.pos + 20]
    where = f"near {near!r}" if near else "at its end"
    return InputError(f"{path}, line {line}: not valid JSON {where} ({error.msg.removesuffix(' at')}).{advice}")


def _too_long(place: str, most: int) -> InputError:
    return InputError(f"{place}: the record has more than {most:,} characters, which is the limit.")
