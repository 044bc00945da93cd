"""A study's tables and their captions."""

import math
from collections.abc import Sequence
from dataclasses import replace

from seqknobs import metrics
from seqknobs.metrics.statistics import TABLE_LEVEL, mean_and_sd
from seqknobs.report.formats import plain_text
from seqknobs.report.tables import Cell, Link, Number, Table, number_spec
from seqknobs.study.report import kew2023
from seqknobs.study.report.conditions import NO_ENCODER, Condition, conditions, effect, encoder_mark, is_significant
from seqknobs.study.results import ATTRIBUTES, PLAIN, StudyResults, Trained
from seqknobs.text.terminal import one_line

PAPER_SCALE = "The paper's values (Kew and Sennrich, 2023) come from its own data and scale."


def effects_table(results: StudyResults) -> Table:
    """Table 1. Its five columns for each attribute make one block."""
    names, groups = results.attributes, conditions(results)
    rows: list[list[Cell]] = []
    for condition in groups:
        rows.append([condition.label, condition.seeds])
        for name in names:
            by_seed = ", ".join(_seed_change(model, name, _seed_level(results)) for model in condition.models)
            rows[-1] += [*_ours(results, condition, name), by_seed, *_paper(condition, name)]
    header = ["Condition", "Seeds"]
    for name in names:
        header += [f"{name.title()}, %", "CtxAug", "By seed", "Paper, %", "Paper, CtxAug"]
    caption = (
        "The share of responses with each attribute by default, and CtxAug's change in points: mean ± sample standard"
        " deviation over the trained seeds that finished (Seeds: finished/all)."
        f" * By a two-tailed t-test over decoding seeds: on a mean, {_mean_rule(results)}; on one seed,"
        f" {_seed_rule(results)}."
        f"{encoder_note(results)} {PAPER_SCALE}"
    )
    shown = {(name, condition.name) for name in names for condition in groups}
    if shown & kew2023.READ_OFF_A_PLOT:
        caption += " ≈ Read off a plot."
    if shown & kew2023.REPEATED:
        caption += " Its sentiment values for the three mixtures repeat three other columns, and are left out."
    return Table(caption, header, rows, label_columns=2, csv_table=_effects_csv(results))


def _mean_rule(results: StudyResults) -> str:
    return f"p < {results.alpha:g} for every trained seed, in one direction and allowing for the number of conditions"


def _seed_level(results: StudyResults) -> float:
    """What one model's p-value has to be below: `alpha`, or less if the table has many models (Bonferroni)."""
    return min(results.alpha, TABLE_LEVEL / max(sum(model.failure is None for model in results.models), 1))


def _seed_rule(results: StudyResults) -> str:
    return f"p < {_seed_level(results):.2g}, which allows for the number of models"


def _effects_csv(results: StudyResults) -> Table:
    seeds = sorted({model.seed for model in results.models})
    header = ["condition", "attribute", "seeds", "failed", "without_encoder", "default", "change", "significant"]
    rows: list[list[Cell]] = []
    for condition in conditions(results):
        finished = condition.finished
        counts = len(finished), len(condition.models) - len(finished), sum(m.uses_encoder is False for m in finished)
        for name in results.attributes:
            default, change = _ours(results, condition, name)
            changes = {model.seed: effect(model, name).change for model in finished}
            rows.append([condition.name, name, *map(str, counts), default, change, str(bool(change.marks)).lower()])
            rows[-1] += [*(Number(changes.get(seed, math.nan)) for seed in seeds), *_paper(condition, name)]
    return Table("", [*header, *(f"change_seed_{seed}" for seed in seeds), "paper_default", "paper_change"], rows)


def _ours(results: StudyResults, condition: Condition, attribute: str) -> tuple[Number, Number]:
    effects = [effect(model, attribute) for model in condition.finished]
    change = replace(_mean([each.change for each in effects], "+.1f"), marks="*" * is_significant(results, effects))
    return _mean([each.default for each in effects], ".1f"), change


def _paper(condition: Condition, attribute: str) -> tuple[Number, Number]:
    paper = condition.paper(attribute)
    rough = (attribute, condition.name) in kew2023.READ_OFF_A_PLOT
    return Number(paper.default, ".1f"), Number(paper.change, "+.1f", marks="≈" * rough)


def _seed_change(model: Trained, attribute: str, level: float) -> str:
    if model.failure is not None:
        return "failed"
    found = effect(model, attribute)
    return Number(found.change, "+.1f").text + "*" * (found.p < level) + encoder_mark(model)


def _mean(values: Sequence[float], spec: str) -> Number:
    mean, sd = mean_and_sd(values)
    return Number(mean, spec, sd)


def encoder_note(results: StudyResults) -> str:
    if not any(map(encoder_mark, results.models)):
        return ""
    return f" {NO_ENCODER} Is, or includes, a model that never learned to use its encoder in pre-training."


def study_summary(results: StudyResults) -> str:
    """Table 1 for a terminal, in ASCII but for users' names, with a line for each model that needs a look."""
    names = results.attributes
    rows: list[list[Cell]] = []
    for condition in conditions(results):
        rows.append([condition.name + "!" * any(map(encoder_mark, condition.finished)), condition.seeds])
        for name in names:
            default, change = _ours(results, condition, name)
            marked = ("-" if math.isnan(change.value) else f"{change.value:+.1f}") + (change.marks or " ")
            rows[-1] += [default, marked, _paper(condition, name)[1]]
    header = ["condition", "seeds", *(title for name in names for title in (f"{name} %", "ctxaug ", "paper"))]
    notes = [
        "ctxaug: the change in points. paper: Kew and Sennrich's change, on their own data and scale.",
        f"* {_mean_rule(results)}.",
    ]
    for model in results.models:
        if model.failure is not None:
            notes.append(f"{model.condition}, seed {model.seed}, is left out: {model.failure}")
        elif encoder_mark(model):
            notes.append(f"! {model.condition}, seed {model.seed}, never learned to use its encoder.")
    return "\n".join([plain_text(Table("", header, rows, label_columns=2)), "", *map(one_line, notes)])


def quality_table(results: StudyResults) -> Table:
    """Table 5, with the paper's row under ours."""
    specs = _plain_metrics(results)
    rows: list[list[Cell]] = []
    csv_rows: list[list[Cell]] = []
    for condition in conditions(results):
        ours = [
            _mean([mean_and_sd(model.seed_values(PLAIN, name))[0] for model in condition.finished], spec)
            for name, spec in specs.items()
        ]
        rows.append([condition.label, condition.seeds, *ours])
        csv_rows.append([condition.name, "ours", str(len(condition.finished)), *ours])
        reported = [kew2023.QUALITY.get(name, {}).get(condition.name) for name in specs]
        if any(reported):
            paper = [Number(pair[0], ".2f", pair[1]) if pair else Number(math.nan) for pair in reported]
            rows.append(["", "paper", *paper])
            csv_rows.append([condition.name, "paper", "3", *paper])
    caption = (
        "Metrics with no knob: mean ± sample standard deviation over the trained seeds that finished (Seeds:"
        f" finished/all).{encoder_note(results)} {PAPER_SCALE} Its references kept their speaker tags, so BLEU, ROUGE"
        " and METEOR are not exactly comparable."
    )
    csv_table = Table("", ["condition", "source", "seeds", *specs], csv_rows)
    return Table(caption, ["Condition", "Seeds", *map(_title, specs)], rows, label_columns=2, csv_table=csv_table)


def quality_by_seed_table(results: StudyResults) -> Table:
    specs = _plain_metrics(results)
    rows: list[list[Cell]] = []
    csv_rows: list[list[Cell]] = []
    for condition in conditions(results):
        for model in condition.finished:
            cells = [_mean(model.seed_values(PLAIN, name), spec) for name, spec in specs.items()]
            rows.append([condition.title + encoder_mark(model), str(model.seed), *cells])
            csv_rows.append([condition.name, str(model.seed), *cells])
    caption = "Each model's metrics with no knob: mean ± sample standard deviation over decoding seeds."
    header, csv_table = ["Condition", "Seed", *map(_title, specs)], Table("", ["condition", "seed", *specs], csv_rows)
    return Table(caption + encoder_note(results), header, rows, label_columns=2, csv_table=csv_table)


def _plain_metrics(results: StudyResults) -> dict[str, str]:
    """Each metric's number format, with the paper's metrics first."""
    measured = dict.fromkeys(name for model in results.models for name in model.values.get(PLAIN, ()))
    names = [name for name in dict.fromkeys([*kew2023.QUALITY, *measured]) if name in measured]
    return {name: number_spec(v for model in results.models for v in model.seed_values(PLAIN, name)) for name in names}


def _title(metric: str) -> str:
    return metrics.metric(metric).title if metric in metrics.NAMES else metric


def models_table(results: StudyResults) -> Table:
    names, level = results.attributes, _seed_level(results)
    rows: list[list[Cell]] = []
    csv_rows: list[list[Cell]] = []
    for condition in conditions(results):
        for model in condition.models:
            status = "finished" if model.failure is None else f"failed: {model.failure}"
            perplexities = [row["perplexity"] for row in model.finetuning if math.isfinite(row["perplexity"])]
            cells = [Number(min(perplexities, default=math.nan), ".2f"), Number(model.encoder_gain, ".3f")]
            p_values = [effect(model, name).p for name in names]
            for name, p in zip(names, p_values, strict=True):
                cells += [_rate(model, PLAIN, name), replace(_rate(model, name, name), marks="*" * (p < level))]
            linked = Link(status, model.report) if model.report else status
            rows.append([condition.title + encoder_mark(model), str(model.seed), linked, *cells])
            uses_encoder = "" if model.uses_encoder is None else str(model.uses_encoder).lower()
            csv_rows.append([condition.name, str(model.seed), status, uses_encoder, *cells, *map(Number, p_values)])
    header = ["Condition", "Seed", "Status", "Best PPL", "Encoder gain"]
    csv_header = ["condition", "seed", "status", "uses_encoder", "best_perplexity", "encoder_gain"]
    for name in names:
        header += [f"{name.title()}, %", "With CtxAug"]
        csv_header += [f"{name}_default", f"{name}_ctxaug"]
    caption = (
        "Each model's best validation perplexity in fine-tuning, the encoder gain of its best pre-trained checkpoint"
        " in nats a token, and its rates as mean ± sample standard deviation over decoding seeds."
        f" * By a two-tailed t-test, {_seed_rule(results)}.{encoder_note(results)}"
    )
    csv_table = Table("", [*csv_header, *(f"{name}_p" for name in names)], csv_rows)
    return Table(caption, header, rows, label_columns=3, csv_table=csv_table)


def _rate(model: Trained, setting: str, attribute: str) -> Number:
    return _mean([100 * value for value in model.seed_values(setting, ATTRIBUTES[attribute])], ".1f")
