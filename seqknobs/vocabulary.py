"""Text to ids and back. Users' text never yields a control id: only a layout or an objective puts those in."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from seqknobs.errors import InputError

SPEAKERS = ("<speaker1>", "<speaker2>")


class Vocabulary:
    """A `tokenizers` tokenizer, and the roles of its control tokens as transformers names them (`eos_token`, ...)."""

    def __init__(self, definition: str, roles: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_str(definition)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.roles = roles
        self.pad, self.eos = self[roles["pad_token"]], self[roles["eos_token"]]
        wrapped = self.tokenizer.encode("a")
        first, last = wrapped.special_tokens_mask.index(0), wrapped.special_tokens_mask[::-1].index(0)
        self.prefix: list[int] = wrapped.ids[:first]
        self.suffix: list[int] = wrapped.ids[len(wrapped.ids) - last :]

    @classmethod
    def train(cls, texts: Iterable[str], size: int, sentinels: int = 0) -> "Vocabulary":
        """A byte-level BPE with BART's control tokens, of at most `size` tokens plus `<extra_id_N>` sentinels."""
        roles = {f"{role}_token": f"<{role}>" for role in ("pad", "unk", "mask")}
        roles |= {"bos_token": "<s>", "eos_token": "</s>"}
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        tokenizer.add_special_tokens([f"<extra_id_{n}>" for n in range(sentinels)])
        return cls(tokenizer.to_str(), roles)

    def describe(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data."""
        return {"definition": self.tokenizer.to_str(), "roles": self.roles}

    def __len__(self) -> int:
        return self.tokenizer.get_vocab_size()

    def __getitem__(self, token: str) -> int:
        if (number := self.id_of(token)) is None:
            raise InputError(f"The tokenizer has no token {token}.")
        return number

    def id_of(self, token: str) -> int | None:
        return self.tokenizer.token_to_id(token)

    def with_speakers(self) -> "Vocabulary":
        tokenizer = Tokenizer.from_str(self.tokenizer.to_str())
        tokenizer.add_special_tokens(list(SPEAKERS))
        return Vocabulary(tokenizer.to_str(), self.roles)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, with no control tokens."""
        distinct = list(dict.fromkeys(texts))
        encodings = self._text_tokenizer.encode_batch_fast(distinct, add_special_tokens=False)
        ids = {text: encoding.ids for text, encoding in zip(distinct, encodings, strict=True)}
        return [ids[text] for text in texts]

    def wrap(self, ids: list[int]) -> list[int]:
        """Adds the control tokens that open and close a whole text."""
        return self.prefix + ids + self.suffix

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return [text.strip() for text in self.tokenizer.decode_batch(sequences, skip_special_tokens=True)]

    def agrees_with(self, other: "Vocabulary") -> bool:
        """Whether the ids that both have mean the same tokens."""
        shared = range(min(len(self), len(other)))
        return all(self.tokenizer.id_to_token(n) == other.tokenizer.id_to_token(n) for n in shared)

    @cached_property
    def controls(self) -> dict[int, str]:
        added = self.tokenizer.get_added_tokens_decoder()
        return {n: token.content for n, token in added.items() if token.special or token.content in SPEAKERS}

    @cached_property
    def _text_tokenizer(self) -> Tokenizer:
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
