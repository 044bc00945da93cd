"""`NAME.source` and `NAME.target`: one text on each line, as translation and summarisation data often come."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from seqknobs.errors import InputError
from seqknobs.files.reading import read_lines

SOURCE, TARGET = ".source", ".target"


def read_pairs(source: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Records after their places. With no target file, they have only a source."""
    targets = [path for path in source.parent.iterdir() if (path.stem, path.suffix.lower()) == (source.stem, TARGET)]
    paths = [source, *targets[:1]]
    for number, texts in enumerate(zip_longest(*map(read_lines, paths), fillvalue=""), 1):
        if all(texts):
            yield f"{source}, line {number}", dict(zip(("source", "target"), texts, strict=False))
        elif any(texts):
            raise InputError(
                f"{paths[texts.index('')]}, line {number}: no text, though the other file has some there. "
                "The two files must pair line by line."
            )
