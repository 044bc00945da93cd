"""A context and its responses in columns, for a terminal."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from seqknobs.text.examples import Example
from seqknobs.text.terminal import one_line, pad, terminal_width

_WIDEST, _NARROWEST_COLUMN, _GAP = 150, 12, 3


def side_by_side(example: Example, columns: Mapping[str, Sequence[str]], labels: Sequence[str] = ("",)) -> str:
    """`columns` maps each title to its responses, and `labels` name their rows."""
    context = (
        {"Knowledge": example.knowledge, "Last turn": example.cue} if example.turns is not None else example.source
    )
    lines = [one_line(f"{name}: {text}") for name, text in (context or {}).items() if text]
    margin = max(map(len, labels)) + 2
    room = min(shutil.get_terminal_size((120, 0)).columns, _WIDEST) - margin
    width = max(room // len(columns), _NARROWEST_COLUMN)
    for label, *texts in [("", *map(str.upper, columns)), *zip(labels, *columns.values(), strict=True)]:
        cells = [_wrapped(text.strip() or "(empty)", width - _GAP) for text in texts]
        for first, *row in zip_longest([label], *cells, fillvalue=""):
            lines.append((pad(first, margin) + "".join(pad(cell, width) for cell in row)).rstrip())
    return "\n".join(lines)


def _wrapped(text: str, width: int) -> list[str]:
    """textwrap counts characters, and those of some scripts take two places."""
    tries = (textwrap.wrap(one_line(text), characters) for characters in range(width, 0, -1))
    return next(lines for lines in tries if all(terminal_width(line) <= width for line in lines))
