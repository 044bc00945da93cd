"""A UTF-8 file, read in pieces so that a huge one is refused early, with errors that name the line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from seqknobs.errors import InputError


class TextFile:
    """Gives text without a byte order mark."""

    def __init__(self, path: Path, stream: TextIO) -> None:
        self.path, self._stream = path, stream
        self.line = 1
        """Where the next piece starts."""

    def read_all(self, most_bytes: int) -> str:
        self.check_size(most_bytes)
        return self.read(-1)

    def check_size(self, most_bytes: int) -> None:
        if (size := os.fstat(self._stream.fileno()).st_size) > most_bytes:
            raise InputError(f"{self.path} has {size:,} bytes, but the limit for such a file is {most_bytes:,}.")

    def read(self, characters: int) -> str:
        text = self._checked(self._stream.read(characters))
        self.line += text.count("\n")
        return text

    def read_line(self, characters: int) -> str:
        text = self._checked(self._stream.readline(characters))
        self.line += text.endswith("\n")
        return text

    def lines(self, most_characters: int) -> Iterator[str]:
        """Each line, stripped. For a file opened with `newline="\\n"`, these are the lines that `wc -l` counts."""
        while True:
            number, line = self.line, self.read_line(most_characters + 1)
            if not line:
                return
            if len(line) > most_characters:
                raise InputError(f"{self.path}, line {number}: more than {most_characters:,} characters, the limit.")
            # Only in a file with no line feed at all does a carriage return end a line.
            yield from map(str.strip, line.removesuffix("\r").split("\r") if self.line == 1 else [line])

    def _checked(self, text: str) -> str:
        try:
            text.encode()
            fault = text.find("\0")  # No text has one, but UTF-16 is full of them and may pass for UTF-8.
        except UnicodeEncodeError as error:
            fault = error.start
        if fault >= 0:
            line = self.line + text.count("\n", 0, fault)
            raise InputError(f"{self.path}, line {line}: not UTF-8 text. Save the file as UTF-8.")
        return text


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextFile]:
    try:
        # Bad bytes are let through to `_checked`, because the decoder's own error cannot tell the line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline=newline) as stream:
            yield TextFile(path, stream)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
