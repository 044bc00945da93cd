"""The work of each stage, for a group of jobs on one device."""

import math
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.callbacks import TQDMProgressBar

from seqknobs.callbacks import Checkpoints, CtxAugProbe
from seqknobs.callbacks.best import LAST
from seqknobs.callbacks.probe import KEW2023
from seqknobs.checkpoints import storage
from seqknobs.datamodules.corpus import Corpus
from seqknobs.datamodules.dialogue import DialogueData
from seqknobs.datamodules.members import Member
from seqknobs.datamodules.splits import Splits
from seqknobs.datamodules.text import TextData
from seqknobs.evaluation.evaluation import Evaluation
from seqknobs.evaluation.results import seed_values
from seqknobs.generation.steerer import Steerer
from seqknobs.lightning_modules import Denoiser, FineTuner
from seqknobs.lightning_modules.folders import give_folder
from seqknobs.lightning_modules.seq2seq import Diverged, Seq2SeqModule
from seqknobs.logs import unlogged
from seqknobs.model.variant import Variant
from seqknobs.study.config import Condition, Study
from seqknobs.study.fingerprints import fingerprint
from seqknobs.study.plan import Job
from seqknobs.study.report.kew2023 import PAPERS_OWN
from seqknobs.study.results import ATTRIBUTES, PLAIN

SETTINGS: dict[str, Any] = {PLAIN: {}} | {name: asdict(KEW2023[metric]) for name, metric in ATTRIBUTES.items()}


@dataclass
class Stages:
    """`pretrain`, `finetune` and `evaluate` each run a group of jobs, and write every job's result."""

    study: Study
    device: torch.device
    precision: Any

    def condition(self, job: Job) -> Condition:
        return self.study.conditions[job.condition]

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.study.data)

    @cached_property
    def test_splits(self) -> Splits:
        """The splits to evaluate on. Of a single data file, they hold only what the study does not train on."""
        return self.splits.after_training()

    @property
    def dtype(self) -> Literal["bfloat16", "float32"]:
        return "bfloat16" if self.precision == "bf16-mixed" else "float32"

    @cached_property
    def text(self) -> TextData:
        shared = ("batch_size", "block_tokens", "held_out", "valid_blocks", "limit")
        return TextData(str(self.study.corpus), **{name: getattr(self.study.pretrain, name) for name in shared})

    @property
    def corpus(self) -> Corpus:
        return self.text.new_corpus(self.study.mini.vocabulary)

    def check(self, jobs: Iterable[Job]) -> None:
        """Raises now what the later stages would raise after hours, by taking one example through them."""
        for condition in dict.fromkeys(replace(self.condition(job), objective=None) for job in jobs):
            self._check(condition)

    def _check(self, condition: Condition) -> None:
        _, data, _ = self.finetuner(condition, None)
        data.setup("fit")
        evaluation = self.evaluation(condition)
        examples = evaluation.examples(evaluation.split, evaluation.limit)
        evaluation.prepared_metrics(examples, scored=True)
        public = condition.pretrained
        start = storage.load(public) if public else self.study.mini.build(self.corpus.vocabulary)
        steerer = Steerer(start.for_training(self.study.finetune.layout, Variant()), "cpu")
        trials = [(knobs.listed(self.splits.questions), 0) for knobs in KEW2023.values()]
        with unlogged():  # The stages will give their own warnings about truncation.
            batch = steerer.spec.encode(examples[:1])
            for decoding in {evaluation.decoding, self.study.finetune.probe_decoding}:
                steerer.run(batch, trials, decoding)

    def pretrain(self, jobs: Sequence[Job]) -> None:
        study, settings = self.study, self.study.pretrain
        if self.condition(jobs[0]).objective is None:
            for job in jobs:
                torch.manual_seed(job.seed)
                storage.save(study.mini.build(self.corpus.vocabulary), job.checkpoint)
                job.finish()
            return
        module = Denoiser(
            mini=study.mini,
            learning_rate=settings.learning_rate,
            warmup_steps=settings.warmup_steps,
            members=[Member(str(job.folder), job.seed, objective=self.condition(job).objective) for job in jobs],
            cuda_graph=study.cuda_graph,
        )
        length = {"max_steps": settings.steps, "val_check_interval": settings.valid_every}
        self._fit(jobs, module, self.text, [], check_val_every_n_epoch=None, **length)
        for job, history in zip(jobs, module.histories, strict=True):
            job.finish(_failure("pre-training", history.diverged_by), validations=history.validations)

    def finetuner(
        self, condition: Condition, members: list[Member] | None
    ) -> tuple[FineTuner, DialogueData, CtxAugProbe]:
        settings = self.study.finetune
        module = FineTuner(
            layout=settings.layout,
            learning_rate=condition.learning_rate or settings.learning_rate,
            warmup_steps=settings.warmup_steps,
            members=members,
            cuda_graph=self.study.cuda_graph,
        )
        probe = CtxAugProbe(decoding=settings.probe_decoding, share=settings.probe_share, growth=settings.probe_growth)
        data = DialogueData(self.study.data, settings.batch_size, limit=settings.limit)
        data.splits = self.splits
        return module, data, probe

    def finetune(self, jobs: Sequence[Job]) -> None:
        condition = self.condition(jobs[0])
        starts = [str(job.after.checkpoint) if job.after else condition.pretrained for job in jobs]
        members = [Member(str(job.folder), job.seed, start) for job, start in zip(jobs, starts, strict=True)]
        module, data, probe = self.finetuner(condition, members)
        self._fit(jobs, module, data, [probe], max_epochs=self.study.finetune.epochs)
        steps_per_epoch = math.ceil(len(data.examples("train")) / data.batch_size)
        for job, history in zip(jobs, module.histories, strict=True):
            curves: dict[str, list[dict[str, float]]] = {}
            for step, metric, plain, ctxaug, _ in probe.history.get(history.name, ()):
                point = {"step": step, "epoch": step / steps_per_epoch, "plain": plain, "ctxaug": ctxaug}
                curves.setdefault(metric, []).append(point)
            job.finish(_failure("fine-tuning", history.diverged_by), validations=history.validations, probe=curves)

    def evaluation(self, condition: Condition, job: Job | None = None) -> Evaluation:
        given = self.study.evaluate
        metrics = [*ATTRIBUTES.values(), *(name for name in given.metrics if name not in ATTRIBUTES.values())]
        # The report compares with the paper's values only on the paper's own variants of the metrics.
        metrics += [theirs for ours, theirs in PAPERS_OWN.items() if ours in metrics and theirs not in metrics]
        evaluation = Evaluation(
            out=str(job.folder) if job else self.study.out,
            model=str(job.after.checkpoint) if job and job.after else None,
            data=self.study.data,
            split=given.split,
            limit=given.limit,
            seeds=given.seeds,
            settings=SETTINGS,
            decoding=condition.decoding or given.decoding,
            metrics=metrics,
            alpha=self.study.alpha,
            device=str(self.device),
            dtype=self.dtype,
        )
        evaluation.splits = self.test_splits
        return evaluation

    def evaluate(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            results = self.evaluation(self.condition(job), job).run()
            job.finish(values=seed_values(results.runs, results.metrics))

    def scratch(self, jobs: Sequence[Job]) -> Path:
        """Where a group that trains keeps its joint checkpoint until it is done."""
        return jobs[0].root / "unfinished" / fingerprint([str(job.folder) for job in jobs])

    def _fit(
        self,
        jobs: Sequence[Job],
        module: Seq2SeqModule,
        data: LightningDataModule,
        callbacks: list[Callback],
        **length: Any,
    ) -> None:
        scratch = self.scratch(jobs)
        # Each job has a marker file of its group. If it has since begun in another one, the checkpoint is out of date.
        marks = [job.folder / f"group-{scratch.name}" for job in jobs]
        resumes = (scratch / LAST).exists() and all(mark.exists() for mark in marks)
        for job, mark in zip(jobs, marks, strict=True) if not resumes else ():
            shutil.rmtree(job.folder, ignore_errors=True)
            job.folder.mkdir(parents=True)
            mark.touch()
        trainer = Trainer(
            accelerator=self.device.type,
            devices=1 if self.device.type == "cpu" else [self.device.index or 0],
            # Each process trains alone, whatever launched it.
            plugins=[LightningEnvironment()],
            precision=self.precision,
            default_root_dir=scratch,
            logger=False,
            callbacks=[*callbacks, Checkpoints(), TQDMProgressBar(refresh_rate=10)],
            num_sanity_val_steps=0,
            log_every_n_steps=50,
            enable_model_summary=False,
            **length,
        )
        give_folder(trainer, scratch)
        try:
            trainer.fit(module, data, ckpt_path=scratch / LAST if resumes else None)
        except Diverged:
            module.teardown("fit")


def _failure(stage: str, step: int | None) -> str | None:
    return None if step is None else f"diverged in {stage} by step {step}"
