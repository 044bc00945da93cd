"""A new BART, by default the mini one of Kew & Sennrich, §3.1."""

from dataclasses import dataclass

from seqknobs.checkpoints.checkpoint import Checkpoint, ModelSpec
from seqknobs.errors import InputError
from seqknobs.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class MiniBart:
    """The sizes of a model that is trained from scratch.

    Args:
        vocabulary: The most tokens of the byte-level BPE that is trained with it.
        width: Of the embeddings and hidden states.
        feed_forward: The width inside a feed-forward.
        heads: Of attention.
        layers: In the encoder, and again in the decoder.
        positions: The longest input or output.
    """

    vocabulary: int = 4096
    width: int = 64
    feed_forward: int = 256
    heads: int = 1
    layers: int = 6
    positions: int = 256

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 1 or self.width % self.heads:
            raise InputError(f"{self}: every size must be at least 1, and `width` a multiple of `heads`.")

    def build(self, vocabulary: Vocabulary) -> Checkpoint:
        side = {"layers": self.layers, "attention_heads": self.heads, "ffn_dim": self.feed_forward}
        config = {
            "model_type": "bart",
            "is_encoder_decoder": True,
            "vocab_size": len(vocabulary),
            "d_model": self.width,
            "max_position_embeddings": self.positions,
            **{f"{name}_{size}": value for name in ("encoder", "decoder") for size, value in side.items()},
            "activation_function": "gelu",
            "scale_embedding": False,
            "tie_word_embeddings": True,
            "init_std": 0.02,
            "dropout": 0.1,
            "attention_dropout": 0.1,
            "activation_dropout": 0.0,
            "bos_token_id": vocabulary.prefix[0],
            "pad_token_id": vocabulary.pad,
            "eos_token_id": vocabulary.eos,
            "decoder_start_token_id": vocabulary.eos,
        }
        return ModelSpec(config, vocabulary, mini=True).build()
