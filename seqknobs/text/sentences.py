"""Sentences of a response or a reading set, split by rule so that nothing has to be downloaded."""

import re

import regex

_CLOSERS = "\"'”’)]"
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Sr", "Mt", "vs", "Inc", "e.g", "i.e", "[A-HJ-Z]")
_FULL_STOP = "".join(rf"(?<!\b{word.replace('.', '[.]')})" for word in _ABBREVIATIONS) + r"\."
# Crowd workers and Wikipedia leads often leave out the space before the next sentence.
_END = re.compile(
    rf"(?:[?!]|(?=\.){_FULL_STOP})[.?!]*+[{re.escape(_CLOSERS)}]*(?=\s|$|[A-Z][a-z ])|[？！。؟]+|\n",
)
_MARKS = "?？؟\N{GREEK QUESTION MARK}፧‽⁇⁈⁉﹖❓❔"
# Greek is mostly typed with a semicolon for its question mark, and Armenian puts its own inside a word.
_QUESTION_MARK = rf"(?:[{_MARKS}](?<![{_MARKS}]{{2}})[{_MARKS}]*+|;(?<=(?:\p{{Greek}}\p{{M}}*){{2}};)|՞[^։՞]*+)"
# What may follow the mark within the sentence: quotes, brackets, emoji, markup, and faces such as :D.
_TRAILER = r"(?:[:;=]-?[DPpOo3]\b|[^\p{L}\p{N}\s]){0,40}+"
_ANY_MARK = re.compile(f"[{_MARKS};՞]")
_QUESTION_END = regex.compile(rf"{_QUESTION_MARK}{_TRAILER}(?<![=/&])(?![a-z0-9]|\w+=)")
_QUESTION = regex.compile(rf"{_QUESTION_MARK}{_TRAILER}$")
_TYPO_AT_END = regex.compile(rf"(?V1)[[!-~]--[?!.;{regex.escape(_CLOSERS)}]][!.{regex.escape(_CLOSERS)}]*$")


def split_sentences(text: str) -> list[str]:
    """Splits text for preparing data. A new rule here would change corpora and Topical-Chat's knowledge."""
    return _split(text, _END)


def split_response(text: str) -> list[str]:
    """Splits a response for finding questions. A question mark before an emoji or a quote also ends a sentence."""
    sentences = split_sentences(text)
    if not _ANY_MARK.search(text):
        return sentences
    return [piece for sentence in sentences for piece in _split(sentence, _QUESTION_END)]


def is_question(sentence: str) -> bool:
    """Whether a sentence ends in a question mark, the proxy of Hazarika et al., §6.2."""
    return bool(_ANY_MARK.search(sentence) and _QUESTION.search(sentence))


def clean_questions(text: str) -> list[str]:
    """The questions that suit a control code, without those that end in a typo."""
    return [question for question in filter(is_question, split_sentences(text)) if not _TYPO_AT_END.search(question)]


def _split(text: str, end_of_sentence: "re.Pattern[str] | regex.Pattern[str]") -> list[str]:
    ends = [match.end() for match in end_of_sentence.finditer(text)]
    pieces = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for piece in pieces if piece]
