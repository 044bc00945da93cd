"""Fine-tuning on dialogue or plain examples, and prediction with the knobs on."""

import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch

from datamodules.dialogue import DialogueData
from datamodules.members import Member
from lightning_modules.learner import Learner, load_start
from lightning_modules.recipe import Recipe
from seqknobs import Decoding, InputError, Knobs, Layout, Steerer, storage
from seqknobs.batch import Batch
from seqknobs.checkpoint import Checkpoint
from seqknobs.examples import Example, split_speaker
from seqknobs.layout import LayoutName
from seqknobs.mini import MiniBart
from seqknobs.variant import Variant
from seqknobs.vocabulary import Vocabulary


class FineTuner(Learner):
    def __init__(
        self,
        pretrained: str | None = None,
        mini: MiniBart = MiniBart(),
        layout: LayoutName | Layout | None = None,
        variant: Variant = Variant(),
        learning_rate: float = 6.25e-5,
        warmup_steps: int | float = 0,
        weight_decay: float = 0.0,
        gradient_clip: float = 1.0,
        dropout: float | None = None,
        knobs: Knobs = Knobs(),
        decoding: Decoding = Decoding(),
        seed: int = 0,
        members: list[Member] | None = None,
        cuda_graph: bool | None = None,
    ) -> None:
        """Fine-tunes an encoder-decoder. The optimizer's defaults are those of both papers.

        Args:
            pretrained: A hub name, a Hugging Face folder or a `.ckpt`. With none, `mini` is trained from scratch.
            mini: The model to train from scratch.
            layout: By default the model's own; for a new one, hazarika2021 on dialogue and plain on other data.
            variant: A change to the decoder.
            learning_rate: AdamW's peak rate. It decays linearly to 0.
            warmup_steps: Optimizer steps of linear warm-up; below 1, their share of the run.
            weight_decay: AdamW's.
            gradient_clip: The largest norm of a model's gradient; 0 for no limit.
            dropout: Replaces all of the model's dropout rates.
            knobs: How `predict` steers. Training never does.
            decoding: For `predict`, and the export's generation config.
            seed: Of `predict`'s sampling.
            members: Several models to train side by side.
            cuda_graph: On one GPU, replay each whole step as a CUDA graph, with batches padded to one shape. By
                default only for dialogue, whose inputs have one length anyway.
        """
        super().__init__(
            Recipe(learning_rate, warmup_steps, weight_decay, gradient_clip),
            pretrained,
            members,
            cuda_graph is not False,
        )
        self.pads_any_layout = bool(cuda_graph)
        self.mini, self.variant, self.dropout = mini, variant, dropout
        self.layout = Layout.of(layout) if layout else None
        self.knobs, self.decoding, self.seed = knobs, decoding, seed

    @property
    def data(self) -> DialogueData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def replays(self) -> bool:
        return super().replays and (self.pads_any_layout or self.blueprint.layout.name != "plain")

    def create(self, stage: str, pretrained: str | None) -> Checkpoint:
        if stage != "fit":
            if not pretrained:
                raise InputError("There is no model. Give --ckpt_path or --model.pretrained.")
            return storage.load(pretrained)
        start = load_start(pretrained) if pretrained else self.mini.build(self._new_vocabulary)
        own, dialogue = start.blueprint.layout, self.data.examples("train")[0].turns is not None
        suitable = own if dialogue == (own.name != "plain") else Layout("hazarika2021" if dialogue else "plain")
        return start.for_training(self.layout or suitable, self.variant, self.dropout)

    @cached_property
    def _new_vocabulary(self) -> Vocabulary:
        return Vocabulary.train(_texts(self.data.examples("train")), self.mini.vocabulary)

    def adopt(self, checkpoints: Sequence[Checkpoint]) -> None:
        super().adopt([checkpoint.with_layout(self.layout) for checkpoint in checkpoints])
        self.blueprint.layout.check(self.blueprint.vocabulary)

    def data_checksums(self) -> dict[str, str]:
        checksums = {}
        for split in ("train", "valid"):
            examples = self.data.examples(split)
            inputs = ([*(e.turns or ()), *chain(*(e.source or {}).items()), e.knowledge] for e in examples)
            checksums |= {
                f"the number of {split} examples": str(len(examples)),
                f"the {split} inputs": _checksum(map("\0".join, inputs)),
                f"the {split} targets": _checksum(example.target or "" for example in examples),
            }
        return checksums

    def on_predict_start(self) -> None:
        self.steerer = steerer_of(self.checkpoint(), self)
        self.knobs = self.knobs.listed(self.data.splits.questions)

    def predict_step(self, batch: tuple[list[int], Batch], batch_idx: int) -> list[tuple[int, str]]:
        """Each example's place in the split, and its response."""
        places, inputs = batch
        with torch.autocast(self.device.type, enabled=False):
            (outcome,) = self.steerer.run(inputs, [(self.knobs, self.seed)], self.decoding, progress=False)
        return list(zip(places, self.steerer.vocabulary.decode(outcome.ids), strict=True))


def steerer_of(checkpoint: Checkpoint, module: Any) -> Steerer:
    """The model as it is now, on the module's device and in its trainer's precision."""
    dtype = {"bf16": torch.bfloat16, "16": torch.float16}.get(module.trainer.precision.split("-")[0])
    return Steerer(checkpoint, module.device, dtype)


def _checksum(texts: Iterable[str]) -> str:
    checksum = 0
    for text in texts:
        checksum = zlib.crc32(f"{text}\n".encode(), checksum)
    return f"{checksum:08x}"


def _texts(examples: list[Example]) -> list[str]:
    parts = (
        [*(split_speaker(turn)[1] for turn in e.turns or ()), *(e.source or {}).values(), e.knowledge, e.target or ""]
        for e in examples
    )
    return list(dict.fromkeys(text for texts in parts for text in texts))
