"""`NAME.source` and `NAME.target`: one text on each line, as translation and summarisation data often come."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from seqknobs.errors import InputError
from seqknobs.files.limits import RECORD_CHARACTERS
from seqknobs.files.text_file import open_text

SOURCE, TARGET = ".source", ".target"


def read_pairs(source: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Records after their places. With no target file, they have only a source."""
    targets = [path for path in source.parent.iterdir() if (path.stem, path.suffix.lower()) == (source.stem, TARGET)]
    paths = [source, *targets[:1]]
    for number, texts in enumerate(zip_longest(*map(_lines, paths), fillvalue=""), 1):
        if all(texts):
            yield f"{source}, line {number}", dict(zip(("source", "target"), texts, strict=False))
        elif any(texts):
            raise InputError(
                f"{paths[texts.index('')]}, line {number}: no text, though the other file has some there. "
                "The two files must pair line by line."
            )


def _lines(path: Path) -> Iterator[str]:
    with open_text(path, newline="\n") as file:
        yield from file.lines(RECORD_CHARACTERS)
