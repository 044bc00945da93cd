"""What Kew and Sennrich (2023) report, under the names of our conditions, settings and metrics."""

from typing import Any

_CONDITIONS: dict[str, tuple[Any, ...]] = {
    # The title, then the effects on questions and on positive sentiment.
    "no_pt": ("No PT", (54.18, -8.27), (29.24, 11.99)),
    "mlm_ps": ("MLM+PS", (35.24, 9.68), (39.19, 7.12)),
    "mlm": ("MLM", (50.39, 5.42), (29.17, 5.11)),
    "ps": ("PS", (40.61, -0.20), (34.52, 15.33)),
    "si_fr": ("SI-FR", (50.79, 6.37), (31.46, 6.71)),
    "si_pr_ms": ("SI-PR-MS", (44.87, -10.90), (35.65, 6.47)),
    "si_pr_t5": ("SI-PR-T5", (54.04, -7.07), (34.00, 13.93)),
    "mix_1_3": ("SI-FR/PR 1:3", (47.90, 2.42), None),
    "mix_1_1": ("SI-FR/PR 1:1", (57.84, 2.82), None),
    "mix_3_1": ("SI-FR/PR 3:1", (50.80, 5.51), None),
    "bart_base": ("BART-base", (27.3, 26.7), (60.7, 17.6)),
    "t5_small": ("T5-small", (28.5, -1.5), (58.9, 11.4)),
    "t5_small_lm": ("T5-small-LM", (27.2, -1.2), (58.6, 1.9)),
}
TITLES = {name: title for name, (title, _, _) in _CONDITIONS.items()}
EFFECTS = {
    "questions": {name: effect for name, (_, effect, _) in _CONDITIONS.items()},
    "positive": {name: effect for name, (_, _, effect) in _CONDITIONS.items() if effect},
}
"""The default rate in %, and CtxAug's change in points: Table 1, and the notebook behind Figures 1 and 3."""
READ_OFF_A_PLOT = {("questions", name) for name in ("bart_base", "t5_small", "t5_small_lm")}
REPEATED = {("positive", name) for name in ("mix_1_3", "mix_1_1", "mix_3_1")}
"""Table 1 gives these the very values of SI-FR, SI-PR-MS and SI-PR-T5, so `EFFECTS` leaves them out."""

_COLUMNS = ("no_pt", "mlm_ps", "mlm", "ps", "si_fr", "si_pr_ms", "si_pr_t5")
_MEANS_AND_SDS = {
    "unique_rate": ((0.57, 0.76, 0.67, 0.68, 0.68, 0.7, 0.7), (0.06, 0.01, 0.02, 0.01, 0.02, 0.01, 0.02)),
    "length_moses": ((13.47, 15.75, 16.21, 15.41, 15.99, 15.41, 16.5), (0.53, 0.19, 0.27, 0.34, 0.07, 0.33, 0.34)),
    "ppl": ((50.87, 59.09, 54.91, 57.26, 53.71, 60.62, 58.64), (6.95, 2.4, 3.66, 2.51, 1.09, 3.27, 0.98)),
    "dist_1_moses": ((0.91, 0.92, 0.93, 0.93, 0.93, 0.92, 0.93), (0.0, 0.0, 0.0, 0.0, 0.0, 0.01, 0.0)),
    "self_bleu": ((0.86, 0.74, 0.79, 0.78, 0.79, 0.78, 0.78), (0.01, 0.0, 0.01, 0.01, 0.01, 0.01, 0.0)),
    "bleu_r": ((0.01, 0.03, 0.03, 0.03, 0.03, 0.03, 0.04), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)),
    "rouge_1_r": ((0.16, 0.2, 0.21, 0.2, 0.21, 0.2, 0.21), (0.01, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)),
    "meteor_r": ((0.11, 0.15, 0.15, 0.15, 0.15, 0.15, 0.16), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)),
}
QUALITY = {
    metric: dict(zip(_COLUMNS, zip(means, sds, strict=True), strict=True))
    for metric, (means, sds) in _MEANS_AND_SDS.items()
}
"""Table 5: for each metric and condition, the mean and the standard deviation."""
PAPERS_OWN = {"length": "length_moses", "dist_1": "dist_1_moses"}
"""For each of these metrics, its variant on the paper's tokens, which a study measures too."""
