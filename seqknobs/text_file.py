"""A UTF-8 file, read in pieces so that a huge one is refused early, with errors that name the line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from seqknobs.errors import InputError


class TextFile:
    """Gives text without a byte order mark and with plain newlines."""

    def __init__(self, path: Path, stream: TextIO) -> None:
        self.path, self._stream = path, stream
        self.line = 1
        """Where the next piece starts."""

    def read_all(self, most_bytes: int) -> str:
        if (size := os.fstat(self._stream.fileno()).st_size) > most_bytes:
            raise InputError(f"{self.path} has {size:,} bytes, but the limit for such a file is {most_bytes:,}.")
        return self.read(-1)

    def read(self, characters: int) -> str:
        text = self._checked(self._stream.read(characters))
        self.line += text.count("\n")
        return text

    def read_line(self, characters: int) -> str:
        text = self._checked(self._stream.readline(characters))
        self.line += text.endswith("\n")
        return text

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
def open_text(path: Path) -> Iterator[TextFile]:
    try:
        # Bad bytes are let through to `_checked`, because the decoder's own error cannot tell the line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            yield TextFile(path, stream)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
