"""A study's report: Kew and Sennrich's Tables 1 and 5 and Figures 1 to 3 from our runs, beside the paper's values."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from seqknobs.report.figures import write_figure
from seqknobs.report.formats import write_table
from seqknobs.report.page import write_page
from seqknobs.report.tables import counted
from seqknobs.study.report.conditions import Condition, conditions
from seqknobs.study.report.figures import draw_pretraining, draw_probe, draw_rates
from seqknobs.study.report.tables import effects_table, encoder_note, models_table, quality_by_seed_table, quality_table
from seqknobs.study.results import ATTRIBUTES, PLAIN, StudyResults

_RATE_FIGURES = {"questions": "figure1", "positive": "figure3"}


def write_study_report(results: StudyResults, out: Path) -> None:
    tables = {
        "table1": effects_table(results),
        "table5": quality_table(results),
        "table5-seeds": quality_by_seed_table(results),
        "models": models_table(results),
    }
    for name, table in tables.items():
        write_table(table, out / "tables", name)
    groups = conditions(results)
    facts = [counted([len(groups)], "condition"), counted((len(group.models) for group in groups), "trained seed")]
    if decodings := [len(values) for model in results.models for values in model.values.get(PLAIN, {}).values()]:
        facts.append(counted(decodings, "decoding seed"))
    write_page(
        out / "report.html",
        "study.html",
        results=results,
        facts=facts,
        conditions=groups,
        tables=tables,
        figures=_write_figures(results, groups, out / "figures"),
        encoder_note=encoder_note(results),
    )


def _write_figures(results: StudyResults, groups: list[Condition], folder: Path) -> dict[str, str]:
    figures: dict[str, str] = {}

    def write(name: str, draw: Callable[..., None], shown: list[Condition], **options: object) -> None:
        if shown:
            figures[name] = write_figure(partial(draw, conditions=shown, **options), folder, name)

    for suffix, public in (("", True), ("-mini", False)):
        family = [group for group in groups if group.models[0].public == public]
        for attribute, name in _RATE_FIGURES.items():
            steered = any(attribute in model.values for group in family for model in group.finished)
            write(name + suffix, draw_rates, family if steered else [], attribute=attribute)
    names = [name for name, metric in ATTRIBUTES.items() if any(model.probe.get(metric) for model in results.models)]
    probed = [group for group in groups if any(m.probe.get(ATTRIBUTES[name]) for m in group.models for name in names)]
    write("figure2", draw_probe, probed, attributes=names)
    pretrained = [group for group in groups if any(model.pretraining for model in group.models)]
    write("pretraining", draw_pretraining, pretrained, threshold=results.min_encoder_gain)
    return figures
