"""What knobs borrow: other models' decoders, and codes from any model's encoder. Each is checked and made once."""

import torch
from torch import Tensor

from seqknobs import storage
from seqknobs.batch import padded
from seqknobs.characters import check_inputs
from seqknobs.checkpoint import Blueprint, Checkpoint
from seqknobs.errors import InputError
from seqknobs.knobs import PRETRAINED, Code
from seqknobs.model.inference import for_inference
from seqknobs.model.transformer import Stack, Transformer

_PHRASES_AT_ONCE = 128


class Lenders:
    def __init__(self, blueprint: Blueprint, model: Transformer, precision: torch.dtype) -> None:
        """`precision` is what the steered model was asked for: its `dtype`, or int8."""
        self.blueprint, self.model, self.precision = blueprint, model, precision
        self.device, self.dtype = model.embedding.weight.device, model.embedding.weight.dtype
        self._others: dict[str, Checkpoint] = {}
        self._codes: dict[tuple[object, ...], Tensor] = {}

    def decoder(self, name: str) -> Stack:
        other = self._other(name).model
        ours, theirs = self.model.architecture, other.architecture
        if theirs.decoder != ours.decoder:
            raise InputError(f"Cannot mix with {name}: its decoder is {theirs.decoder}, not {ours.decoder}.")
        return other.decoder

    def code(self, code: Code) -> Tensor:
        """[longest phrase, D]: the mean over phrases at each position (§3.3)."""
        key = (code.encoder, code.masked_mean, *code.phrases)
        if key not in self._codes:
            self._codes[key] = self._encode(code)
        return self._codes[key]

    def _encode(self, code: Code) -> Tensor:
        encoder = self._other(str(code.encoder)) if code.encoder else Checkpoint(self.blueprint, self.model)
        model, known = encoder.model, len(encoder.blueprint.vocabulary.source)
        vocabulary, positions = self.blueprint.text_vocabulary.source, model.architecture.max_positions
        check_inputs(vocabulary, [(f"The phrase {phrase!r:.60}", [phrase]) for phrase in code.phrases])
        phrases = [vocabulary.wrap(ids) for ids in vocabulary.encode(code.phrases)]
        for phrase, ids in zip(code.phrases, phrases, strict=True):
            if positions and len(ids) > positions:
                raise InputError(f"The phrase {phrase!r:.60} has {len(ids)} tokens, past the model's {positions}.")
            if max(ids) >= known:
                raise InputError(
                    f"The phrase {phrase!r:.60} has characters that were added in fine-tuning, and that "
                    f"{code.encoder} lacks. Leave the code's `encoder` out."
                )
        all_ids = padded(phrases, vocabulary.pad).to(self.device, torch.int64)
        counted = (all_ids != vocabulary.pad) | (not code.masked_mean)
        total = torch.zeros((), device=self.device)
        for ids, seen in zip(all_ids.split(_PHRASES_AT_ONCE), counted.split(_PHRASES_AT_ONCE), strict=True):
            total = total + (model.encode(ids, ~seen if code.masked_mean else None).float() * seen[..., None]).sum(0)
        return (total / counted.sum(0)[:, None]).to(self.dtype)

    def _other(self, name: str) -> Checkpoint:
        if name == PRETRAINED:
            if self.blueprint.origin is None:
                raise InputError(f"`{PRETRAINED}` names nothing: this model was not fine-tuned here from another one.")
            name = self.blueprint.origin
        if name not in self._others:
            other = storage.load(name, self.device, self.dtype, lender=True)
            ours, theirs = (
                f"{b.config['model_type']} of width {b.config['d_model']}" for b in (self.blueprint, other.blueprint)
            )
            if ours != theirs:
                raise InputError(f"{name} does not match the steered model: it is a {theirs}, not a {ours}.")
            if not other.blueprint.vocabulary.agrees_with(self.blueprint.vocabulary):
                raise InputError(f"{name} does not match the steered model: their vocabularies differ.")
            frozen = for_inference(other.model, self.device, self.precision, in_place=True)
            self._others[name] = Checkpoint(other.blueprint, frozen)
        return self._others[name]
