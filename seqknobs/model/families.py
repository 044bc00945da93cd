"""Each family's reading of a Hugging Face config, and its names for our weights."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from seqknobs.model.architecture import Architecture, Side
from seqknobs.model.positions import LearnedPositions, RelativePositions

Config = dict[str, Any]


@dataclass(frozen=True)
class Family:
    transformers_class: str
    architecture: Callable[[Config], Architecture]
    names: Callable[[Config], dict[str, str]]
    """Patterns of our names, each to theirs. `{a,b}` lists tensors that we join along the first axis."""

    def their_names(self, config: Config, ours: str) -> list[str]:
        for pattern, template in self.names(config).items():
            if match := re.match(pattern, ours):
                name = match.expand(template) + ours[match.end() :]
                joined = re.fullmatch(r"(.*)\{(.*)\}(.*)", name)
                return [joined[1] + part + joined[3] for part in joined[2].split(",")] if joined else [name]
        raise KeyError(ours)


def _bart(config: Config) -> Architecture:
    width, positions = config["d_model"], config["max_position_embeddings"]

    def side(name: str) -> Side:
        heads = config[f"{name}_attention_heads"]
        return Side(config[f"{name}_layers"], heads, width // heads, config[f"{name}_ffn_dim"])

    return Architecture(
        vocabulary_size=config["vocab_size"],
        width=width,
        encoder=side("encoder"),
        decoder=side("decoder"),
        norm=partial(nn.LayerNorm, width),
        pre_norm=False,
        positions=lambda side, causal: LearnedPositions(positions, width),
        max_positions=positions,
        activation=config["activation_function"],
        gated=False,
        linear_bias=True,
        scale_attention=True,
        embedding_scale=width**0.5 if config["scale_embedding"] else 1.0,
        output_scale=1.0,
        tied_head=config["tie_word_embeddings"],
        dropout=config["dropout"],
        attention_dropout=config["attention_dropout"],
        activation_dropout=config["activation_dropout"],
        init_std=config["init_std"],
    )


def _bart_names(config: Config) -> dict[str, str]:
    layer, theirs = r"(\w+\.layers\.\d+)\.", r"model.\1."
    return {
        "embedding": "model.shared",
        "head.weight": "lm_head.weight",
        "head.bias": "final_logits_bias",
        r"(\w+)\.positions.table": theirs + "embed_positions",
        r"(\w+)\.positions.norm": theirs + "layernorm_embedding",
        layer + "self_attention.query_key_value": theirs + "self_attn.{q,k,v}_proj",
        layer + "self_attention.output": theirs + "self_attn.out_proj",
        layer + "self_residual.norm": theirs + "self_attn_layer_norm",
        layer + "cross_attention.query": theirs + "encoder_attn.q_proj",
        layer + "cross_attention.key_value": theirs + "encoder_attn.{k,v}_proj",
        layer + "cross_attention.output": theirs + "encoder_attn.out_proj",
        layer + "cross_residual.norm": theirs + "encoder_attn_layer_norm",
        layer + "feed_forward.up": theirs + "fc1",
        layer + "feed_forward.down": theirs + "fc2",
        layer + "feed_forward_residual.norm": theirs + "final_layer_norm",
    }


def _t5(config: Config) -> Architecture:
    width = config["d_model"]
    buckets, distance = config["relative_attention_num_buckets"], config["relative_attention_max_distance"]
    encoder, decoder = (
        Side(config[layers], config["num_heads"], config["d_kv"], config["d_ff"])
        for layers in ("num_layers", "num_decoder_layers")
    )
    return Architecture(
        vocabulary_size=config["vocab_size"],
        width=width,
        encoder=encoder,
        decoder=decoder,
        norm=partial(nn.RMSNorm, width, config["layer_norm_epsilon"]),
        pre_norm=True,
        positions=lambda side, causal: RelativePositions(buckets, distance, side.heads, causal),
        max_positions=None,
        activation=config["dense_act_fn"],
        gated=config["is_gated_act"],
        linear_bias=False,
        scale_attention=False,
        embedding_scale=1.0,
        output_scale=width**-0.5 if config["scale_decoder_outputs"] else 1.0,
        tied_head=config["tie_word_embeddings"],
        dropout=config["dropout_rate"],
        attention_dropout=config["dropout_rate"],
        activation_dropout=config["dropout_rate"],
        init_std=None,
    )


def _t5_names(config: Config) -> dict[str, str]:
    layer, theirs = r"(\w+)\.layers\.(\d+)\.", r"\1.block.\2.layer."
    names = {
        "embedding": "shared",
        "head": "lm_head",
        r"(\w+)\.positions.table": r"\1.block.0.layer.0.SelfAttention.relative_attention_bias",
        r"(\w+)\.norm": r"\1.final_layer_norm",
        layer + "self_attention.query_key_value": theirs + "0.SelfAttention.{q,k,v}",
        layer + "self_attention.output": theirs + "0.SelfAttention.o",
        layer + "self_residual.norm": theirs + "0.layer_norm",
        layer + "cross_attention.query": theirs + "1.EncDecAttention.q",
        layer + "cross_attention.key_value": theirs + "1.EncDecAttention.{k,v}",
        layer + "cross_attention.output": theirs + "1.EncDecAttention.o",
        layer + "cross_residual.norm": theirs + "1.layer_norm",
    }
    for side, place in (("encoder", 1), ("decoder", 2)):
        ours, dense = rf"({side})\.layers\.(\d+)\.feed_forward", f"{theirs}{place}.DenseReluDense."
        names[ours + ".up"] = dense + ("wi_{0,1}" if config["is_gated_act"] else "wi")
        names[ours + ".down"] = dense + "wo"
        names[ours + "_residual.norm"] = f"{theirs}{place}.layer_norm"
    return names


FAMILIES = {
    "bart": Family("BartForConditionalGeneration", _bart, _bart_names),
    "t5": Family("T5ForConditionalGeneration", _t5, _t5_names),
}
