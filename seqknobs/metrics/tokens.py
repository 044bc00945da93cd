"""Three ways to cut a text up: into plain words, and as rouge-score and sacreBLEU do.

The libraries' ways are for English: one drops other scripts, the other needs spaces. So they are followed exactly
for text that is mostly in the Latin script, and other text is cut into plain words.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

import regex

Tokens = tuple[str, ...]

_REMEMBERED = 2**16
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTERS = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}][[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]*"
_WORD = regex.compile(rf"(?V1){_LETTERS}(?:'{_LETTERS})*|{_UNSPACED}\p{{M}}*|\p{{Extended_Pictographic}}")
_LATIN = regex.compile(r"\p{Latin}")
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
_ASCII_WORD = re.compile(r"[a-z0-9]+")


@lru_cache(_REMEMBERED)
def words(text: str) -> Tokens:
    """Lower-cased and without punctuation. An emoji is a word, as is each character of a script with no spaces."""
    return tuple(_WORD.findall(text.lower().replace("’", "'")))


@lru_cache(_REMEMBERED)
def rouge_tokens(text: str) -> Tokens:
    return (() if _in_other_script(text) else tuple(_ASCII_WORD.findall(text.lower()))) or words(text)


@lru_cache(_REMEMBERED)
def bleu_tokens(text: str) -> Tokens:
    if _in_other_script(text):
        return words(text)
    return tuple([token for piece in text.rstrip().split(" ") for token in _piece_tokens(piece)])


def ngrams(tokens: Tokens, order: int) -> Iterator[Tokens]:
    return zip(*[tokens[start:] for start in range(order)], strict=False)


def _in_other_script(text: str) -> bool:
    if text.isascii():
        return False
    other, latin = (sum(1 for word in words(text) if script.match(word)) for script in (_OTHER_SCRIPT, _LATIN))
    return other > latin


@lru_cache(_REMEMBERED)
def _piece_tokens(piece: str) -> list[str]:
    # No rule of the tokenizer looks past a space, so it need only see each spelling once.
    return _tokenizer_13a()(piece).split()


@cache
def _tokenizer_13a() -> Callable[[str], str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()
