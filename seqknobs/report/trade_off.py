"""The plot of control against its costs: a panel for each cost, with a labelled point for each setting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from seqknobs.report.figures import COLOURS, GREY, INK, TEXT_WIDTH, text_width
from seqknobs.text.terminal import one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS: dict[str, dict[str, Any]] = {
    "outside limits": {"marker": "o", "color": GREY, "markerfacecolor": "white", "markersize": 4},
    "within limits": {"marker": "o", "color": COLOURS[0], "markersize": 4},
    "setting": {"marker": "o", "color": COLOURS[0], "markersize": 4},
    "baseline": {"marker": "s", "color": INK, "markersize": 4},
    "chosen": {"marker": "*", "color": COLOURS[1], "markersize": 9},
}
_LABEL_SIZE = 6.5
# Inches. A fixed layout takes a third of the time of matplotlib's constrained one.
_LEFT, _GAP, _BELOW, _TOP, _PANEL_HEIGHT, _KEY_LINE = 0.58, 0.16, 0.46, 0.08, 2.2, 0.135


@dataclass(frozen=True)
class Point:
    label: str
    kind: str
    """A key of `_MARKERS`."""
    values: Mapping[str, tuple[float, float]]
    """The mean and the standard deviation of each metric."""

    def has(self, *metrics: str) -> bool:
        return all(name in self.values and math.isfinite(self.values[name][0]) for name in metrics)


def draw_trade_off(
    figure: "Figure", points: Sequence[Point], control: str, costs: Sequence[str], titles: Mapping[str, str]
) -> None:
    """Names that would crowd the panels are replaced by numbers, with a key below."""
    columns = 2 if len(costs) == 4 else min(len(costs), 3)
    rows = math.ceil(len(costs) / columns)
    width = TEXT_WIDTH if columns > 1 else TEXT_WIDTH * 0.62
    panel_width = (width - _LEFT) / columns - _GAP
    labels = [one_line(point.label) for point in points]
    key = []
    if not all(map(str.isdigit, labels)) and (len(labels) > 12 or max(map(_width, labels)) > 72 * 0.6 * panel_width):
        key = [f"{number}: {label if len(label) < 70 else label[:68] + '…'}" for number, label in enumerate(labels)]
        labels = [str(number) for number in range(len(labels))]
    key_columns = max(1, int(72 * (width - _LEFT) / (max(map(_width, key), default=0) + 12)))
    key_rows = math.ceil(len(key) / key_columns)
    height = _TOP + rows * (_PANEL_HEIGHT + _BELOW) + (key_rows + 0.5 * bool(key)) * _KEY_LINE
    figure.set_size_inches(width, height)

    plotted = [point for point in points if point.has(control)]
    for index, cost in enumerate(costs):
        row, column = divmod(index, columns)
        left, bottom = _LEFT + column * (panel_width + _GAP), height - _TOP - (row + 1) * (_PANEL_HEIGHT + _BELOW)
        axes = figure.add_axes((left / width, (bottom + _BELOW) / height, panel_width / width, _PANEL_HEIGHT / height))
        axes.set(xlabel=one_line(titles.get(cost, cost)), ylim=_limits(plotted, control))
        axes.set_ylabel("" if column else one_line(titles.get(control, control)))
        axes.tick_params(labelleft=not column)
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10], min_n_ticks=3)
        shown = [(label, point) for label, point in zip(labels, points, strict=True) if point.has(control, cost)]
        _draw_panel(axes, shown, control, cost)
    for index, entry in enumerate(key):
        column, row = divmod(index, key_rows)
        x, y = _LEFT + column * (width - _LEFT) / key_columns, (key_rows - row - 0.5) * _KEY_LINE
        figure.text(x / width, y / height, entry, fontsize=_LABEL_SIZE)


def _limits(points: Sequence[Point], metric: str) -> tuple[float, float]:
    means, sds = np.nan_to_num([point.values[metric] for point in points]).T
    low, high = (means - sds).min(), (means + sds).max()
    margin = 0.1 * (high - low if not math.isclose(low, high) else abs(high) or 1)
    return low - margin, high + margin


def _draw_panel(axes: "Axes", shown: Sequence[tuple[str, Point]], control: str, cost: str) -> None:
    labels, points = zip(*shown, strict=True)
    axes.set_xlim(_limits(points, cost))
    (x, x_sd), (y, y_sd) = (np.nan_to_num([point.values[name] for point in points]).T for name in (cost, control))
    for kind, style in _MARKERS.items():
        if (chosen := np.array([point.kind == kind for point in points])).any():
            axes.errorbar(x[chosen], y[chosen], y_sd[chosen], x_sd[chosen], linestyle="", elinewidth=0.7, **style)
    panel = np.array(axes.bbox.size) * 72 / axes.figure.dpi
    centres = axes.transLimits.transform(np.c_[x, y]) * panel
    leaders = []
    for label, centre, (offset, far) in zip(labels, centres, _place_labels(labels, centres, panel), strict=True):
        across, up = (centre + offset) / panel
        axes.text(across, up, label, transform=axes.transAxes, fontsize=_LABEL_SIZE, ha="center", va="center_baseline")
        if far:
            edge = np.clip(0, offset - _half_size(label), offset + _half_size(label))
            leaders += [centre / panel, (centre + edge) / panel, (np.nan, np.nan)]
    if leaders:
        axes.plot(*np.transpose(leaders), transform=axes.transAxes, color=GREY, linewidth=0.5, zorder=1.6)


def _place_labels(labels: Sequence[str], centres: np.ndarray, panel: np.ndarray) -> list[tuple[np.ndarray, bool]]:
    """For each label, the nearest offset in points that covers no marker or label, and whether it needs a line."""
    around = [(1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1), (0, -1), (1, 0), (-1, 0)]
    gaps = np.repeat([1.5, 3.5, 8, 14, 21, 30, 40], len(around))[:, None]
    directions = np.tile(around, (len(gaps) // len(around), 1))
    taken, halves = centres, np.full_like(centres, 2.0)
    placed = []
    for label, centre in zip(labels, centres, strict=True):
        half = _half_size(label)
        offsets = directions * (half + gaps)
        spots = centre + offsets
        covered = np.clip(half + halves - abs(spots[:, None] - taken), 0, None).prod(2).sum(1)
        outside = np.clip(abs(spots - panel / 2) + half - panel / 2, 0, None).sum(1)
        # Without a line to its marker, a label is read as that of the closest one.
        distances = np.linalg.norm(np.clip(abs(spots[:, None] - centres) - half, 0, None), axis=2)
        ambiguous = (distances < 6).sum(1) > 1
        best = int(np.argmin(10 * covered + 100 * outside + 12 * ambiguous + gaps[:, 0]))
        placed.append((offsets[best], bool(gaps[best, 0] > 4)))
        taken, halves = np.vstack([taken, spots[best]]), np.vstack([halves, half])
    return placed


def _half_size(label: str) -> np.ndarray:
    return np.array([_width(label), _LABEL_SIZE]) / 2 + 0.5


def _width(label: str) -> float:
    return text_width(label, _LABEL_SIZE)
