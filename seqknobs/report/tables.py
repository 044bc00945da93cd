"""A table of text and numbers, whatever format it is then written in."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

_BLOCK_COLUMNS = 6


@dataclass(frozen=True)
class Number:
    value: float
    spec: str = ".3f"
    sd: float | None = None
    marks: str = ""
    bold: bool = False

    @property
    def text(self) -> str:
        if math.isnan(self.value):
            return "–"
        return re.sub("^-", "−", format(self.value, self.spec).replace("inf", "∞"))

    @property
    def spread(self) -> str:
        """The standard deviation as text. It is empty for one run, or for runs that agree."""
        return "" if not self.sd or math.isnan(self.sd) else f"± {self.sd:{self.spec.lstrip('+')}}"


class Link(str):
    """Text that the page links to a file, by its path from the page's folder."""

    path: str

    def __new__(cls, text: str, path: str) -> "Link":
        link = super().__new__(cls, text)
        link.path = path
        return link


Cell = str | Number


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    label_columns: int = 1
    """How many leading columns name a row. They are set flush left, and repeated in each block."""
    csv_header: Sequence[str] | None = None
    transposed_header: str | None = None
    """If set, a short, wide table is shown with rows and columns swapped, and this heads its first column."""
    csv_table: "Table | None" = None
    """If set, the CSV holds this instead: the same values, laid out for a program to read."""

    def blocks(self) -> list["Table"]:
        """The table in pieces that fit the width of a page."""
        labels = self.label_columns
        columns = len(self.header) - labels
        if columns <= _BLOCK_COLUMNS:
            return [self]
        if self.transposed_header and len(self.rows) <= _BLOCK_COLUMNS:
            header, *rows = zip(self.header, *self.rows, strict=True)
            return [Table(self.caption, [self.transposed_header, *header[1:]], rows)]
        width = math.ceil(columns / math.ceil(columns / _BLOCK_COLUMNS))
        lines: list[Sequence[Any]] = [self.header, *self.rows]
        parts = ([[*line[:labels], *line[labels + n :][:width]] for line in lines] for n in range(0, columns, width))
        return [replace(self, header=header, rows=rows) for header, *rows in parts]


def number_spec(values: Iterable[float]) -> str:
    """One format for a column, which gives a typical value of it three or four digits."""
    sizes = sorted(abs(value) for value in values if math.isfinite(value) and value) or [0.1]
    if sizes[-1] >= 1e6 or sizes[-1] < 1e-3:
        return ".2e"
    typical = sizes[len(sizes) // 2]
    return f".{4 if sizes[-1] < 0.01 else 3 if typical <= 1 else 2 if typical < 100 else 1}f"


def counted(counts: Iterable[int], noun: str) -> str:
    """Such as "1 seed", "1,200 examples" or, where the counts differ, "3 to 5 seeds"."""
    low, *_, high = sorted(list(counts) * 2)
    return f"{low:,} to " * (low < high) + f"{high:,} {noun}" + "s" * (high != 1)
