"""Settings and seeds to runs: generating with each model once, and measuring what it wrote."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import distributions
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from seqknobs import InputError, Knobs, Layout, Steerer, storage
from seqknobs.attention_map import attention_shares
from seqknobs.examples import Example
from seqknobs.knobs import PRETRAINED
from seqknobs.metrics import Metric, Responses
from seqknobs_lab.pieces import Pieces, digest_of_model
from seqknobs_lab.processes import Processes
from seqknobs_lab.results import AttentionMap, Run
from seqknobs_lab.selection import Means
from seqknobs_lab.settings import Setting

_MAPPED_CONTEXTS, _MAPPED_SETTINGS, _LISTED_PHRASES = 3, 8, 20
_LIBRARIES = ("seqknobs", "torch", "transformers", "tokenizers", "sacrebleu", "rouge-score", "nltk", "bert-score")


@dataclass
class Generator:
    """Holds one model at a time, since a table may compare many large ones."""

    model: str | None
    """That of the settings that name none."""
    layout: Layout | None
    dtype: torch.dtype
    questions: Callable[[], list[str]]
    pieces: Pieces
    metrics: list[Metric]
    models: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What each model that was used is like."""
    _held: dict[str | None, Steerer] = field(default_factory=dict)
    _digests: dict[str, str] = field(default_factory=dict)

    def check(self, settings: Sequence[Setting], examples: list[Example]) -> None:
        """Raises now what a later model or setting would raise after hours."""
        for model, group in reversed(_by_model(settings).items()):
            steerer = self._steerer(model)
            segments = steerer.blueprint.layout.segments(examples)
            for setting in group:
                try:
                    knobs = setting.knobs.listed(self.questions).drawn(0)
                    # One phrase tries the encoder as well as a thousand do.
                    code = knobs.code and replace(knobs.code, phrases=[max(knobs.code.phrases, key=len)])
                    steerer.steering([replace(knobs, code=code)], segments, positions=1)
                except InputError as error:
                    raise InputError(f"Setting {setting.name}: {error}") from error

    def describe(self, setting: Setting, seeds: Sequence[int]) -> dict[str, Any]:
        """The knobs, with the phrases that each seed drew if they are few enough to read."""
        described = asdict(setting.knobs) | ({"model": setting.model} if setting.model else {})
        if (code := setting.knobs.code) and 0 < (code.sample or 0) <= _LISTED_PHRASES:
            listed = code.listed(self.questions)
            described["drawn phrases"] = {f"seed {seed}": listed.drawn(seed).phrases for seed in seeds}
        return described

    def means(self, settings: Sequence[Setting], seeds: Sequence[int], examples: list[Example]) -> dict[str, Means]:
        """For each setting, each metric's mean over seeds."""
        runs, _ = self.run(settings, seeds, examples, mapped=0)
        measure(runs, self.metrics, self.pieces.processes)
        groups = {setting.name: [run for run in runs if run.setting == setting.name] for setting in settings}
        return {
            name: {m.name: fmean(m.value(run.tallies[m.name]) for run in group) for m in self.metrics}
            for name, group in groups.items()
        }

    def run(
        self, settings: Sequence[Setting], seeds: Sequence[int], examples: list[Example], mapped: int = _MAPPED_SETTINGS
    ) -> tuple[list[Run], list[AttentionMap]]:
        """The first `mapped` settings also get attention maps."""
        runs, maps = {}, []
        for model, group in _by_model(settings).items():
            steerer = self._steerer(model)
            batch, listed = steerer.blueprint.encode(examples), {s.name: s.knobs.listed(self.questions) for s in group}
            pairs = list(product(listed, seeds))
            trials = [(listed[name], seed) for name, seed in pairs]
            names = [str(model or self.model), *(name for k in listed.values() for name in _lenders(k, steerer))]
            outcomes = self.pieces.run(steerer, [versions(), *map(self._digest, names)], batch, trials)
            for (name, seed), outcome in zip(pairs, outcomes, strict=True):
                responses = steerer.vocabulary.decode(outcome.ids)
                runs[name, seed] = Run(name, seed, examples, responses, {}, outcome.log_probs)
                if seed == seeds[0] and name in [setting.name for setting in settings[:mapped]]:
                    for n, ids in enumerate(outcome.ids[:_MAPPED_CONTEXTS]):
                        shares = attention_shares(steerer, batch[n : n + 1], listed[name].drawn(seed), ids)
                        tokens = [steerer.vocabulary.tokenizer.decode([token], False) for token in ids]
                        maps.append(
                            AttentionMap(name, examples[n], tokens, list(shares), np.stack(list(shares.values()), 1))
                        )
        return [runs[setting.name, seed] for setting in settings for seed in seeds], maps

    def _steerer(self, model: str | None) -> Steerer:
        if model not in self._held:
            self._held.clear()
            name, device = str(model or self.model), self.pieces.processes.device
            checkpoint = storage.load(name, device, self.dtype).with_layout(self.layout)
            self._digests[name] = digest_of_model(checkpoint)
            steerer = self._held[model] = Steerer(checkpoint, device, self.dtype, in_place=True)
            self.models[name] = steerer.blueprint.notes() | {"device": str(steerer.device), "dtype": str(steerer.dtype)}
            self.models[name] |= steerer.blueprint.parameter_counts()
        return self._held[model]

    def _digest(self, name: str) -> str:
        if name not in self._digests:
            self._digests[name] = digest_of_model(storage.load(name, dtype=self.dtype, lender=True))
        return self._digests[name]


def measure(runs: Sequence[Run], metrics: Sequence[Metric], processes: Processes) -> None:
    """A process takes whole metrics, so that a judge still sees each distinct text once."""

    def tallies(metric: Metric) -> list[np.ndarray]:
        shown = tqdm(runs, f"Measuring {metric.name}", delay=2, leave=False)
        return [metric.tally(_responses(run)) for run in shown]

    for metric, found in zip(metrics, processes.map(tallies, metrics), strict=True):
        for run, tally in zip(runs, found, strict=True):
            run.tallies[metric.name] = tally


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: found.version for name in _LIBRARIES for found in distributions(name=name)
    }


def _responses(run: Run) -> Responses:
    knowledge = [example.knowledge or None for example in run.examples]
    log_probs = run.target_log_probs or [None] * len(knowledge)
    return Responses(run.responses, [example.target for example in run.examples], knowledge, log_probs)


def _lenders(knobs: Knobs, steerer: Steerer) -> list[str]:
    names = filter(None, [knobs.code and knobs.code.encoder, *(mix.model for mix in knobs.mixes)])
    return [str(steerer.blueprint.origin if name == PRETRAINED else name) for name in names]


def _by_model(settings: Sequence[Setting]) -> dict[str | None, list[Setting]]:
    groups: dict[str | None, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(setting.model, []).append(setting)
    return groups
