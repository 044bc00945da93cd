"""How well context augmentation steers a model while it is being fine-tuned (Kew & Sennrich, Figure 2)."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from seqknobs import DecodingChanges, InputError
from seqknobs.callbacks.responses import generate_responses
from seqknobs.datamodules.splits import spread
from seqknobs.files.writing import write_text
from seqknobs.lightning_modules.finetuner import FineTuner, steerer_of
from seqknobs.lightning_modules.history import ValidationHistory
from seqknobs.logs import log
from seqknobs.metrics import Metric, MetricSpec, Responses, metric
from seqknobs.metrics.base import available_references, check_metrics
from seqknobs.steering.knobs import TRAINING_QUESTIONS, Code, Knobs

POSITIVE_PHRASES = ["That's awesome", "That's cool", "Oh that is great", "It's great to", "It's wonderful to"]
KEW2023 = {
    "question_rate": Knobs(code=Code(TRAINING_QUESTIONS, bias=5, sample=10)),
    "positive_rate": Knobs(code=Code(POSITIVE_PHRASES, bias=5)),
}
_SHOWN = 5


class CtxAugProbe(Callback):
    def __init__(
        self,
        knobs: dict[str, Knobs] | None = None,
        decoding: DecodingChanges = DecodingChanges(),
        share: float = 0.2,
        max_contexts: int | None = None,
        growth: float = 3.0,
        seed: int = 0,
        metrics: list[MetricSpec] | None = None,
    ) -> None:
        """Generates with and without each code at step 0, at log-spaced optimizer steps, and at the end.

        Args:
            knobs: For each metric's name, the knobs that should raise it. By default, Kew & Sennrich's codes for
                `question_rate` and `positive_rate` on dialogue, and no probe on other data.
            decoding: Changes to the model's own decoding.
            share: The fraction of the validation split to use. The examples are the same at every step.
            max_contexts: The most examples to use.
            growth: The steps are the powers of this number, rounded.
            seed: The seed for sampling responses and drawing phrases.
            metrics: Metrics that need `init_args`, for `knobs` to name.
        """
        if not 0 < share <= 1 or growth <= 1:
            raise InputError(f"The probe needs a `share` in (0, 1] and a `growth` above 1, not {share} and {growth}.")
        self.knobs, self.decoding, self.seed, self.metrics = knobs, decoding, seed, metrics
        self.share, self.max_contexts, self.growth = share, max_contexts, growth
        self.history: dict[str, list[list[Any]]] = {}
        self.probed_step = -1

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = FineTuner.of(pl_module)
        data, knobs = module.data, self.knobs or _default_knobs(module)
        listed = {m.name: m for m in map(metric, self.metrics or ())}
        if unused := listed.keys() - knobs.keys():
            raise InputError(f"The probe has no knobs for {min(unused)}. Give them under that name in --probe.knobs.")
        self.settings: dict[Metric, Knobs] = {
            metric(listed.get(name, name)): setting.listed(data.splits.questions) for name, setting in knobs.items()
        }
        if not self.settings:
            return
        valid = data.examples("valid")
        self.examples = spread(valid, min(math.ceil(self.share * len(valid)), self.max_contexts or len(valid)))
        self.batch = module.spec.encode(self.examples)
        check_metrics(list(self.settings), available_references(self.examples, scored=True), "--probe.knobs")
        for measured, setting in self.settings.items():
            measured.prepare(str(module.device))
            for note in setting.notes(self.batch):
                log.warning("Probing %s: %s", measured.name, note)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step = trainer.global_step
        power = step and round(self.growth ** round(math.log(step, self.growth)))
        if step in (power, trainer.estimated_stepping_batches):
            self.on_train_end(trainer, pl_module)

    on_train_start = on_train_batch_end

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.settings and trainer.global_step > self.probed_step:
            # Nothing is recorded until all is generated, so a run that stops here probes again when it resumes.
            module = FineTuner.of(pl_module)
            found = [(history, self._responses(trainer, module, history)) for history in module.active_histories]
            self.probed_step = trainer.global_step
            for history, responses in found if trainer.is_global_zero else ():
                self._record(trainer, history, responses)
                self._write(history)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Writes probe.csv also for a run that was resumed after its last probe."""
        for history in FineTuner.of(pl_module).active_histories if trainer.is_global_zero and self.settings else ():
            self._write(history)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "probed_step": self.probed_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def _responses(self, trainer: Trainer, module: FineTuner, history: ValidationHistory) -> list[Responses]:
        """The responses without knobs, and then those of each setting."""
        steerer = steerer_of(history.checkpoint().with_decoding(self.decoding), module)
        trials = [(knobs, self.seed) for knobs in (Knobs(), *self.settings.values())]
        return generate_responses(trainer, steerer, self.examples, self.batch, trials, self.settings, "Probing")

    def _record(self, trainer: Trainer, history: ValidationHistory, responses: list[Responses]) -> None:
        step, rows = self.probed_step, self.history.setdefault(history.name, [])
        for measured, steered in zip(self.settings, responses[1:], strict=True):
            plain, ctxaug = (measured.value(measured.tally(each)) for each in (responses[0], steered))
            rows.append([step, measured.name, plain, ctxaug, ctxaug - plain])
            tag = f"{history.name}/probe/{measured.name}".lstrip("/")
            values = {f"{tag}_plain": plain, f"{tag}_ctxaug": ctxaug, f"{tag}_difference": ctxaug - plain}
            for logger in trainer.loggers:
                if not (isinstance(logger, TensorBoardLogger) and logger.experiment is history.board):
                    logger.log_metrics(values, step)
                    logger.save()
            if history.board:
                history.board.add_scalars(f"probe/{measured.name}", {"plain": plain, "ctxaug": ctxaug}, step)
                history.board.add_scalar(f"probe/{measured.name}_difference", ctxaug - plain, step)
                shown = zip(self.examples[:_SHOWN], responses[0].texts, steered.texts, strict=False)
                samples = ({"context": example.cue, "plain": a, "ctxaug": b} for example, a, b in shown)
                history.show(f"probe/{measured.name}_responses", samples, step)

    def _write(self, history: ValidationHistory) -> None:
        rows = [["step", "metric", "plain", "ctxaug", "difference"], *self.history.get(history.name, ())]
        write_text(history.folder / "probe.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))


def _default_knobs(module: FineTuner) -> dict[str, Knobs]:
    """Those of Kew & Sennrich's codes that suit the data."""
    if module.spec.layout.name == "plain":
        log.info("The data is not dialogue, so there is no probe unless --probe.knobs says what to measure.")
        return {}
    if len(module.data.splits.questions()) < 10:
        log.warning("The training split has under 10 questions: not probing for them.")
        return {"positive_rate": KEW2023["positive_rate"]}
    return KEW2023
