"""Denoising pre-training (Kew & Sennrich, §3.1)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from datamodules.loader import Lesson
from datamodules.members import Member
from datamodules.text import TextData
from lightning_modules.learner import Learner, load_start
from lightning_modules.recipe import Recipe
from seqknobs import Layout
from seqknobs.checkpoint import Checkpoint
from seqknobs.errors import InputError
from seqknobs.mini import MiniBart
from seqknobs.model.transformer import IGNORED
from seqknobs.variant import Variant

_SHOWN = 2


class Denoiser(Learner):
    def __init__(
        self,
        pretrained: str | None = None,
        mini: MiniBart = MiniBart(),
        learning_rate: float = 4e-4,
        warmup_steps: int | float = 2500,
        weight_decay: float = 0.01,
        gradient_clip: float = 0.1,
        dropout: float | None = None,
        members: list[Member] | None = None,
        cuda_graph: bool = True,
    ) -> None:
        """Pre-trains an encoder-decoder to undo its data's noise. The defaults are Kew & Sennrich's.

        Args:
            pretrained: A model to go on from. With none, `mini` and its tokenizer are trained from scratch.
            mini: The model to train from scratch.
            learning_rate: AdamW's peak rate. It decays linearly to 0.
            warmup_steps: Optimizer steps of linear warm-up; below 1, their share of the run.
            weight_decay: AdamW's.
            gradient_clip: The largest norm of a model's gradient; 0 for no limit.
            dropout: Replaces all of the model's dropout rates.
            members: Several models to train side by side.
            cuda_graph: On a GPU, replay each whole step as a CUDA graph, and compile the layers of a long run.
        """
        super().__init__(
            Recipe(learning_rate, warmup_steps, weight_decay, gradient_clip), pretrained, members, cuda_graph
        )
        self.mini, self.dropout = mini, dropout

    @property
    def data(self) -> TextData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        if self.restoring and stage == "fit" and not self.members[0].pretrained:
            # The cache has the run's corpus under this size, and would prepare it again for the vocabulary itself.
            self.data.new_corpus(self.mini.vocabulary)
        super().setup(stage)

    def create(self, stage: str, pretrained: str | None) -> Checkpoint:
        if pretrained:
            start = load_start(pretrained)
            if not start.blueprint.vocabulary.agrees_with(start.blueprint.vocabulary.source):
                raise InputError(f"{pretrained} has a vocabulary for each side, so it cannot learn to denoise.")
        else:
            start = self.mini.build(self.data.new_corpus(self.mini.vocabulary).vocabulary)
        return start.for_training(Layout("plain"), Variant(), self.dropout, pretraining=True)

    def data_checksums(self) -> dict[str, str]:
        return {"the corpus's text or its division into blocks": self.data.corpus_for(self.blueprint.vocabulary).key}

    def validation_sums(self, lesson: Lesson) -> dict[str, Tensor]:
        """`encoder_gain` is what the loss rises by when each block gets its neighbour's input."""

        def swapped(tensor: Tensor) -> Tensor:
            return tensor.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)

        assert lesson.hidden is not None
        loss = self.losses(lesson)
        blind = self.losses(lesson._replace(input_ids=swapped(lesson.input_ids), hidden=swapped(lesson.hidden)))
        return {"loss": loss, "encoder_gain": blind - loss}

    def on_validation_batch_end(self, outputs: object, lesson: Lesson, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch_idx == 0 and any(watched.board for watched in self.watched):
            for watched, samples in zip(self.everyone, self._reconstructions(lesson), strict=True):
                if watched.diverged_by is None:
                    watched.show("valid/reconstructions", samples, self.global_step)

    def _reconstructions(self, lesson: Lesson) -> Iterator[list[dict[str, str]]]:
        """For each model's first blocks, the likeliest token at each position, given the true ones before it."""
        assert lesson.hidden is not None
        rows = torch.arange(len(lesson.labels), device=self.device).view(len(self.members), -1)[:, :_SHOWN].flatten()
        inputs, labels, hidden = lesson.input_ids[rows], lesson.labels[rows], lesson.hidden[rows]
        best = self.model(inputs, lesson.decoder_input_ids[rows], hidden).argmax(-1)
        inputs, labels, hidden, best = (tensor.cpu() for tensor in (inputs, labels, hidden, best))
        decode, samples = self.blueprint.vocabulary.tokenizer.decode, []
        for n, counted in enumerate(labels != IGNORED):
            parts = {"input": inputs[n, ~hidden[n]], "target": labels[n, counted], "output": best[n, counted]}
            samples.append({name: decode(ids.tolist(), False) for name, ids in parts.items()})
        return (samples[start : start + _SHOWN] for start in range(0, len(samples), _SHOWN))
