"""Sentences of a response or a reading set, split by rule so that nothing has to be downloaded."""

import re

_CLOSERS = "\"'”’)]"
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Sr", "Mt", "vs", "Inc", "e.g", "i.e", "[A-HJ-Z]")
_FULL_STOP = "".join(rf"(?<!\b{word.replace('.', '[.]')})" for word in _ABBREVIATIONS) + r"\."
# Crowd workers and Wikipedia leads often leave out the space before the next sentence.
_END = re.compile(
    rf"(?:[?!]|(?=\.){_FULL_STOP})[.?!]*[{re.escape(_CLOSERS)}]*(?=\s|$|[A-Z][a-z ])|[？！。؟]+|\n",
)


def split_sentences(text: str) -> list[str]:
    ends = [match.end() for match in _END.finditer(text)]
    pieces = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if piece]


def is_question(sentence: str) -> bool:
    """Whether a sentence ends in a question mark, the proxy of Hazarika et al., §6.2."""
    return sentence.rstrip(_CLOSERS + "!.").endswith(("?", "？", "؟"))
