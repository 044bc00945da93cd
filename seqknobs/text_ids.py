"""The two ways from text to ids. Neither gives a control id, whatever the text spells."""

import base64
import json
from functools import cached_property

from tokenizers import Tokenizer


class TokenizerIds:
    def __init__(self, tokenizer: Tokenizer, controls: dict[int, str]) -> None:
        self.tokenizer, self.controls = tokenizer, controls

    def __call__(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._for_text.encode_batch_fast(texts, add_special_tokens=False)]

    @cached_property
    def _for_text(self) -> Tokenizer:
        # Control tokens keep their ids but get a space in their spelling, which no pre-tokenised text has.
        # `split_special_tokens` is not enough: T5's are also pieces of its unigram model.
        definition = json.loads(self.tokenizer.to_str())
        vocabulary = definition["model"]["vocab"]
        for token in definition["added_tokens"]:
            if token["id"] in self.controls:
                spelling = f"control {token['id']}"
                if isinstance(vocabulary, list) and token["id"] < len(vocabulary):
                    vocabulary[token["id"]][0] = spelling
                elif token["content"] in vocabulary and token["content"] != definition["model"].get("unk_token"):
                    vocabulary[spelling] = vocabulary.pop(token["content"])
                token["content"], token["normalized"], token["special"] = spelling, False, True
        tokenizer = Tokenizer.from_str(json.dumps(definition))
        tokenizer.encode_special_tokens = True
        return tokenizer


class SentencePieceIds:
    """Marian's: a SentencePiece model, given in base64, cuts the text, and the tokenizer only numbers the pieces."""

    def __init__(self, tokenizer: Tokenizer, controls: dict[int, str], pieces: str, unknown: int) -> None:
        from sentencepiece import SentencePieceProcessor

        self.cutter = SentencePieceProcessor(model_proto=base64.b64decode(pieces))
        self.ids = {piece: n for piece, n in tokenizer.get_vocab().items() if n not in controls}
        self.unknown = unknown

    def __call__(self, texts: list[str]) -> list[list[int]]:
        return [[self.ids.get(piece, self.unknown) for piece in cut] for cut in self.cutter.encode(texts, out_type=str)]
