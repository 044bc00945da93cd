"""A corpus in blocks, with fresh noise for every step."""

from typing import Any

import torch
from lightning import LightningDataModule, Trainer
from torch import Tensor

from datamodules.corpus import Corpus, Split
from datamodules.loader import Lesson, Loader, TrainingLoader, batch_count, own_share, shuffled
from datamodules.objectives import Controls, Objective
from datamodules.objectives import objective as objective_of
from seqknobs import InputError
from seqknobs.model.transformer import IGNORED
from seqknobs.randomness import key_of
from seqknobs.vocabulary import Vocabulary


class TextData(LightningDataModule):
    trainer: Trainer

    def __init__(
        self,
        root: str,
        objective: str | dict[str, float] | Objective = "mlm_ps",
        batch_size: int = 16,
        block_tokens: int = 256,
        held_out: int | float = 0.02,
        valid_blocks: int = 256,
        limit: int | None = None,
    ) -> None:
        """Text for denoising pre-training.

        Args:
            root: A folder of .txt files, a JSON Lines file with a `text` field, or a `datasets` name.
            objective: mlm_ps, mlm, ps, si_fr, si_pr_ms or si_pr_t5; names with weights; or a class.
            batch_size: Blocks for each device.
            block_tokens: The most tokens in a block of whole sentences.
            held_out: The documents kept for validation: a count, or a share below 1.
            valid_blocks: How many of their blocks a validation reads.
            limit: Read only this many documents.
        """
        super().__init__()
        if batch_size < 1 or valid_blocks < 2:
            raise InputError(
                f"`batch_size` must be at least 1 and `valid_blocks` 2, not {batch_size} and {valid_blocks}."
            )
        self.root, self.objective, self.batch_size = root, objective_of(objective), batch_size
        self.block_tokens, self.held_out, self.valid_blocks, self.limit = block_tokens, held_out, valid_blocks, limit
        self._new: Corpus | None = None

    def new_corpus(self, vocabulary_size: int) -> Corpus:
        """With a vocabulary that is trained on it."""
        if self._new is None:
            self._new = Corpus.prepare(self.root, None, vocabulary_size, self.block_tokens, self.held_out, self.limit)
        return self._new

    def _corpus_for(self, vocabulary: Vocabulary) -> Corpus:
        if self._new and self._new.vocabulary.describe() == vocabulary.describe():
            return self._new
        return Corpus.prepare(
            self.root, vocabulary, block_tokens=self.block_tokens, held_out=self.held_out, limit=self.limit
        )

    def train_dataloader(self) -> Loader:
        trainer, (corpus, noise) = self.trainer, self._prepared()

        def lesson(number: int) -> Lesson:
            epoch = trainer.current_epoch
            orders = [shuffled(len(corpus.train), seed, epoch) for seed in noise.seeds]
            rows = [own_share(trainer, order, number, self.batch_size) for order in orders]
            return noise(corpus.train, rows, [key_of(seed, epoch, number, trainer.global_rank) for seed in noise.seeds])

        # Only whole batches, so that every step has one shape. The rest of an epoch changes with its order.
        batches = len(corpus.train) // (self.batch_size * trainer.world_size)
        if not batches:
            raise InputError(f"{self.root} gives {len(corpus.train)} training blocks, less than one batch.")
        return TrainingLoader(batches, lesson, trainer)

    def val_dataloader(self) -> Loader:
        """The same blocks and noise every time. They come in pairs of neighbours, which share their topic."""
        trainer, (corpus, noise) = self.trainer, self._prepared()
        blocks, members = len(corpus.valid), len(noise.seeds)
        pairs = max(1, min(self.valid_blocks, blocks) // 2)
        firsts, size = torch.arange(pairs) * blocks // pairs, max(1, self.batch_size // 2)

        def lesson(number: int) -> Lesson:
            own = own_share(trainer, firsts, number, size)
            rows = (own if len(own) else firsts[:1])[:, None] + torch.arange(2)
            keys = [key_of("valid", number, trainer.global_rank)] * members
            noised = noise(corpus.valid, [rows.flatten() % blocks] * members, keys)
            return noised if len(own) else noised._replace(labels=torch.full_like(noised.labels, IGNORED))

        return Loader(batch_count(trainer, pairs, size), lesson)

    def _prepared(self) -> tuple[Corpus, "_Noise"]:
        module: Any = self.trainer.lightning_module
        blueprint, positions = module.blueprint, module.model.architecture.max_positions
        if positions and self.block_tokens > positions:
            raise InputError(f"`block_tokens` is {self.block_tokens}, but the model has {positions} positions.")
        controls = Controls.of(blueprint.vocabulary, blueprint.start)
        objectives = [objective_of(member.objective or self.objective) for member in module.members]
        for objective in objectives:
            objective.check(controls, self.block_tokens)
        noise = _Noise(objectives, [member.seed for member in module.members], controls)
        return self._corpus_for(blueprint.vocabulary), noise


class _Noise:
    def __init__(self, objectives: list[Objective], seeds: list[int], controls: Controls) -> None:
        self.objectives, self.seeds, self.controls = objectives, seeds, controls

    def __call__(self, split: Split, rows: list[Tensor], keys: list[int]) -> Lesson:
        parts = [
            objective(split.take(own), self.controls, torch.Generator().manual_seed(key))
            for objective, own, key in zip(self.objectives, rows, keys, strict=True)
        ]
        input_ids, present, decoder_input_ids, labels = (torch.cat(tensors) for tensors in zip(*parts, strict=True))
        tokens = (labels != IGNORED).view(len(parts), -1).sum(1)
        return Lesson(input_ids, decoder_input_ids, labels, ~present, 1 / tokens.clamp(min=1))
