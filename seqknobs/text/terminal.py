"""Users' text in a terminal."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.table import Table


def one_line(text: str) -> str:
    """The text without line breaks, or control characters that a terminal or a parser would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]", " ", text)


def rendered(table: "Table") -> str:
    """The table as plain lines of any length. Users' text in it is not read as rich's markup or emoji codes."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False)
    lines = console.render_lines(table, console.options.update_width(2**16), pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)
