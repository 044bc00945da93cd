"""Users' text in a terminal."""

import re
import unicodedata


def one_line(text: str) -> str:
    """The text without line breaks, or control characters that a terminal or a parser would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]", " ", text)


def terminal_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def pad(text: str, width: int, flush_left: bool = True) -> str:
    space = " " * (width - terminal_width(text))
    return text + space if flush_left else space + text
