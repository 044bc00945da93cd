"""Characters that a vocabulary lacks. Fine-tuning adds them, and elsewhere they are counted."""

import base64
import json
import struct
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from seqknobs.errors import InputError
from seqknobs.text.vocabulary import Vocabulary

# The log-probability of a new piece: about that of the rarest ones in published unigram models.
_NEW_SCORE = -15.0


def count_unknown(vocabulary: Vocabulary, texts: Sequence[str]) -> int:
    unknown = vocabulary.unknown(texts)
    return sum(_length(unknown[text]) for text in texts if text in unknown)


def check_inputs(vocabulary: Vocabulary, inputs: Sequence[tuple[str, Sequence[str]]]) -> int:
    """Counts the unknown characters of inputs, each a name and its texts. Refuses one that is mostly unknown."""
    unknown, total = vocabulary.unknown(text for _, texts in inputs for text in texts), 0
    for name, texts in inputs if unknown else ():
        parts = [part for text in texts for part in unknown.get(text, ())]
        if parts and 2 * _length(parts) > _length(texts):
            raise InputError(
                f"{name}: {_length(parts):,} of its {_length(texts):,} characters are not in the model's vocabulary, "
                f"such as {parts[0][:10]!r}, so the model cannot read it. Use a model that knows this script, or "
                "fine-tune on such text, which adds its characters."
            )
        total += _length(parts)
    return total


def with_characters(vocabulary: Vocabulary, texts: Iterable[str]) -> Vocabulary | None:
    """With a token for each character of `texts` that it lacks, or None if it lacks none. Other tokens keep their ids.

    They join the tokenizer's own model, since added tokens would bring spaces with them when they are decoded.
    """
    words = {word for text in texts for word in text.split()}
    unknown = [side.unknown(words) for side in ([vocabulary, vocabulary.source] if vocabulary.pieces else [vocabulary])]
    if not any(unknown):
        return None
    description = vocabulary.describe()
    sides = [description, description["source"]] if vocabulary.pieces else [description]
    if vocabulary.pieces:
        parts = [{part for parts in found.values() for part in parts} for found in unknown]
        tokens = [_extend_sentencepiece(side, found) for side, found in zip(sides, parts, strict=True)]
        if vocabulary.tokenizer.get_vocab() == vocabulary.source.tokenizer.get_vocab():
            tokens = [tokens[0] | tokens[1]] * 2
    else:
        text, normalizer = " ".join(unknown[0]), vocabulary.tokenizer.normalizer
        tokens = [set("".join((normalizer.normalize_str(text) if normalizer else text).split()))]
    for side, new in zip(sides, tokens, strict=True):
        side["definition"] = _with_tokens(side["definition"], new)
    return Vocabulary(**description)


def _length(texts: Iterable[str]) -> int:
    """In characters other than white space."""
    return sum(len(word) for text in texts for word in text.split())


def _with_tokens(definition: str, tokens: Collection[str]) -> str:
    tokenizer = json.loads(definition)
    model = tokenizer["model"]
    unigram = isinstance(model["vocab"], list)
    known = {piece for piece, _ in model["vocab"]} if unigram else set(model["vocab"])
    # WordPiece and some BPEs have a token for each place in a word.
    starts, ends = ({"", model.get(key) or ""} for key in ("continuing_subword_prefix", "end_of_word_suffix"))
    forms = sorted(start + token + end for token in tokens for start in starts for end in ends)
    # Added tokens are numbered after the model's, so they keep their ids only by joining it first.
    added = [token["content"] for token in sorted(tokenizer["added_tokens"], key=lambda token: token["id"])]
    new = [token for token in dict.fromkeys(added + forms) if token not in known]
    if unigram:
        model["vocab"] += [[token, _NEW_SCORE] for token in new]
    else:
        model["vocab"] |= {token: n for n, token in enumerate(new, len(known))}
    return json.dumps(tokenizer)


def _extend_sentencepiece(side: dict[str, Any], parts: Collection[str]) -> set[str]:
    """Teaches one side's SentencePiece model the characters of `parts`, and gives the pieces that now need an id."""
    from sentencepiece import SentencePieceProcessor

    model = base64.b64decode(side["pieces"])
    cutter = SentencePieceProcessor(model_proto=model)
    known = {part for part in parts if cutter.piece_to_id(part) != cutter.unk_id()}
    characters = {character for part in parts if part not in known for character in part}
    for character in sorted(c for c in characters if cutter.piece_to_id(c) == cutter.unk_id()):
        # The model is a protocol buffer, so appending a piece's bytes adds it: field 1 holds its text and its score.
        piece = b"\x0a%c%b\x15%b" % (len(character.encode()), character.encode(), struct.pack("<f", _NEW_SCORE))
        model += b"\x0a%c%b" % (len(piece), piece)
    side["pieces"] = base64.b64encode(model).decode()
    return known | characters
