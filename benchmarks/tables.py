"""Markdown tables, printed row by row as the rows are measured."""

import math
from collections.abc import Callable, Mapping, Sequence

from benchmarks.measuring import Measurement


class Table:
    """Prints nothing until it has a row."""

    def __init__(self, title: str, note: str, columns: Sequence[str]) -> None:
        self.head = f"\n## {title}\n\n{note}\n\n{_line(columns)}\n{_line(['---'] * len(columns))}\n"

    def row(self, *cells: str) -> None:
        print(self.head + _line(cells), flush=True)
        self.head = ""


class Comparison(Table):
    """Ours beside `peers`. `show` turns the seconds for a unit of work into the figure that is printed."""

    def __init__(self, title: str, note: str, peers: Sequence[str], show: Callable[[float], float]) -> None:
        columns = ["Work", "seqknobs", *peers, "Ratio", "Against", "Target", "Memory at most the peer's"]
        super().__init__(title, note, [*columns, "Our start-up; first call"])
        self.peers, self.show = peers, show

    def compare(
        self,
        label: str,
        ours: Measurement,
        peers: Mapping[str, Measurement | str],
        against: Sequence[str],
        target: float | None = None,
    ) -> None:
        """The ratio is to the fastest of `against`. A peer that was not measured is a text that says why."""
        rivals = {name: peer for name in against if isinstance(peer := peers[name], Measurement)}
        outcome = ["", "", "not measured", ""]
        if rivals:
            name, best = min(rivals.items(), key=lambda rival: rival[1].seconds)
            ratio, lacking = best.seconds / ours.seconds, [name for name in against if name not in rivals]
            met = (
                verdict(f"{target:g}×", ratio >= target) + "".join(f", without {n}" for n in lacking) if target else ""
            )
            outcome = [f"{ratio:.2f}×", name, met, verdict("", ours.memory <= best.memory)]
        cells = [self._cell(peers.get(name, "")) for name in self.peers]
        self.row(label, self._cell(ours), *cells, *outcome, f"{figure(ours.start_up)} s; {figure(ours.first_call)} s")

    def _cell(self, measured: Measurement | str) -> str:
        if isinstance(measured, str):
            return measured
        details = filter(None, [gigabytes(measured.memory), measured.remark])
        return f"{figure(self.show(measured.seconds))} ({', '.join(details)})"


def verdict(target: str, met: bool) -> str:
    return f"{target}: " * bool(target) + ("met" if met else "**missed**")


def figure(value: float) -> str:
    """To three digits or more, with no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:,.1f}" if value >= 10 else f"{value:.2f}"


def gigabytes(memory: float) -> str:
    return "memory unknown" if math.isnan(memory) else f"{memory / 1e9:.2f} GB"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
