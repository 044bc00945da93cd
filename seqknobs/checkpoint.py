"""A model with all that is needed to use it: its config, vocabulary, layout and variant."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from seqknobs.batch import Batch
from seqknobs.errors import InputError
from seqknobs.examples import Example
from seqknobs.layout import Layout
from seqknobs.model.families import FAMILIES, Config
from seqknobs.model.transformer import Transformer
from seqknobs.variant import Variant, choose_layers
from seqknobs.vocabulary import Vocabulary

FORMAT = 1
"""Of checkpoints and exports."""

Examples = Sequence[Example | Mapping[str, Any]]


@dataclass(frozen=True)
class Blueprint:
    """All but the weights."""

    config: Config
    """As in transformers' config.json."""
    vocabulary: Vocabulary
    layout: Layout = field(default_factory=lambda: Layout("plain"))
    variant: Variant = field(default_factory=Variant)
    origin: str | None = None
    """The model that this one was fine-tuned from, which knobs call `pretrained`."""

    def notes(self) -> dict[str, Any]:
        """What transformers' files have no place for, as plain data."""
        return {"format": FORMAT, "layout": asdict(self.layout), "variant": asdict(self.variant), "origin": self.origin}

    def describe(self) -> dict[str, Any]:
        return {"config": self.config, "vocabulary": self.vocabulary.describe(), **self.notes()}

    @classmethod
    def from_notes(cls, config: Config, vocabulary: Vocabulary, notes: dict[str, Any]) -> "Blueprint":
        if notes["format"] > FORMAT:
            raise InputError(f"The model has format {notes['format']}, newer than {FORMAT}. Upgrade seqknobs.")
        return cls(config, vocabulary, Layout(**notes["layout"]), Variant(**notes["variant"]), notes["origin"])

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Blueprint":
        return cls.from_notes(description["config"], Vocabulary(**description["vocabulary"]), description)

    def is_like(self, other: "Blueprint") -> bool:
        """Whether the two differ only in their weights and origin."""
        ours, theirs = (blueprint.describe() | {"origin": None} for blueprint in (self, other))
        return ours == theirs

    def skeleton(self) -> Transformer:
        """The model without memory for its weights."""
        with torch.device("meta"):
            return self._transformer()

    def parameter_counts(self) -> dict[str, int]:
        model = self.skeleton()
        self.variant.freeze(model)
        sizes = [(parameter.numel(), parameter.requires_grad) for parameter in model.parameters()]
        return {"parameters": sum(size for size, _ in sizes), "trainable": sum(size for size, on in sizes if on)}

    def build(self, weights: Mapping[str, Tensor] | None = None) -> "Checkpoint":
        """Takes over `weights`, ignoring those of removed modules. With none, the model starts from scratch."""
        if weights is None:
            model = self._transformer()
            model.randomise(model)
        else:
            model = self.skeleton()
            model.load_state_dict({name: weights[name] for name in model.state_dict()}, assign=True)
            model.tie()
        self.variant.freeze(model)
        return Checkpoint(self, model)

    def encode(self, examples: Examples) -> Batch:
        if isinstance(examples, str | Mapping):
            raise InputError("Expected a list of examples. Put a single one in brackets.")
        checked = [Example.of(example, f"Example {n}") for n, example in enumerate(examples)]
        return self.layout.encode(checked, self.vocabulary, self.start, self.config.get("max_position_embeddings"))

    @property
    def start(self) -> int:
        return self.config["decoder_start_token_id"]

    def _transformer(self) -> Transformer:
        architecture = FAMILIES[self.config["model_type"]].architecture(self.config)
        crossed = choose_layers(self.variant.cross_attention_layers, architecture.decoder.layers)
        return Transformer(architecture, crossed, self.variant.parallel_decoder)


@dataclass(frozen=True)
class Checkpoint:
    blueprint: Blueprint
    model: Transformer

    def with_layout(self, layout: Layout | None) -> "Checkpoint":
        return Checkpoint(replace(self.blueprint, layout=layout or self.blueprint.layout), self.model)

    def for_training(self, layout: Layout, variant: Variant, dropout: float | None = None) -> "Checkpoint":
        """Takes this one's weights over, with the tokens that `layout` needs and the decoder of `variant`."""
        old, weights = self.blueprint, self.model.state_dict()
        vocabulary = old.vocabulary.with_speakers() if layout.name == "hazarika2021" else old.vocabulary
        config = old.config | {"vocab_size": max(old.config["vocab_size"], len(vocabulary))}
        if dropout is not None:
            if not 0 <= dropout < 1:
                raise InputError(f"`dropout` is {dropout}, but must be at least 0 and below 1.")
            config |= {name: dropout for name in config if name.removesuffix("_rate").endswith("dropout")}
        for name in {"embedding.weight", "head.weight", "head.bias"} & weights.keys():
            weights[name] = _with_new_rows(weights[name], len(old.vocabulary), len(vocabulary))

        if old.variant.cross_attention_layers != "all":
            if variant.cross_attention_layers not in ("all", old.variant.cross_attention_layers):
                raise InputError(f"The model has cross-attention only in layers {old.variant.cross_attention_layers}.")
            variant = replace(variant, cross_attention_layers=old.variant.cross_attention_layers)
        variant = replace(variant, parallel_decoder=variant.parallel_decoder or old.variant.parallel_decoder)
        new = Blueprint(config, vocabulary, layout, variant, old.origin).build(weights)
        if variant.random_self_attention:
            for layer in new.model.decoder.layers:
                new.model.randomise(layer.self_attention)
        return new


def _with_new_rows(table: Tensor, known: int, needed: int) -> Tensor:
    """New tokens start near the mean of the known ones, so they take almost no probability from them."""
    if needed == known:
        return table
    old, generator = table[:known], torch.Generator().manual_seed(0)
    new = old.mean(0) + 0.1 * old.std(0) * torch.randn(needed - known, *table.shape[1:], generator=generator)
    return torch.cat([old, new, table[needed:]])
