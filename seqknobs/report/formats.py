"""A table as CSV, Markdown, LaTeX or terminal text. Users' text is escaped in each format."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from seqknobs.files.writing import write_text
from seqknobs.report.tables import Cell, Table
from seqknobs.text.terminal import one_line, rendered

_FLOAT_ROWS = 40
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")  # Excel takes the wide forms too, in East Asian locales.
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # After \\, these would be read as its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": r"\textendash{}",
        "†": r"$\dagger$",
        "‡": r"$\ddagger$",
        "≈": r"$\approx$",
        "±": r"$\pm$",
    }
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "∞": r"$\infty$", "−": "$-$"}
)


def write_table(table: Table, folder: Path, name: str) -> None:
    rows = _csv_rows(table.csv_table or table)
    for suffix, text in (("csv", csv_text(rows)), ("md", markdown(table)), ("tex", latex(table))):
        write_text(folder / f"{name}.{suffix}", text)


def csv_text(rows: Iterable[Sequence[str | float]]) -> str:
    """CSV in which text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def _csv_rows(table: Table) -> Iterable[Sequence[str | float]]:
    """Unrounded numbers, with each standard deviation in a column of its own."""
    columns: list[list[str | float]] = []
    for index, name in enumerate(table.csv_header or table.header):
        cells = [row[index] for row in table.rows]
        columns.append([name, *(cell if isinstance(cell, str) else _blank(cell.value) for cell in cells)])
        sds = [None if isinstance(cell, str) else cell.sd for cell in cells]
        if any(sd is not None for sd in sds):
            columns.append([f"{name}_sd", *map(_blank, sds)])
    return zip(*columns, strict=True)


def _blank(value: float | None) -> str | float:
    return "" if value is None or math.isnan(value) else value


def markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    blocks = [
        line(map(_markdown_cell, block.header))
        + line(_alignments(block, ":--", "--:"))
        + "".join(line(map(_markdown_cell, row)) for row in block.rows)
        for block in table.blocks()
    ]
    return "\n".join([*blocks, _markdown_cell(table.caption) + "\n"])


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        # GitHub also reads $ as mathematics, and makes links and emoji of bare addresses and :names:.
        return re.sub(r"[\\`*_\[\]<>|~&$@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", one_line(cell))
    value = f"**{cell.text}**" if cell.bold else cell.text
    return " ".join(filter(None, [value, cell.spread, _markdown_cell(cell.marks)]))


def latex(table: Table) -> str:
    """One `table*` environment for each block, or several if the block is longer than a page."""

    def line(cells: Sequence[Cell]) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    caption = _latex_cell(table.caption)
    for block in table.blocks():
        for start in range(0, max(len(block.rows), 1), _FLOAT_ROWS):
            lines += [
                r"\begin{table*}[tp]",
                r"\centering\small\setlength{\tabcolsep}{7pt}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join(_alignments(block, 'l', 'r'))}}}",
                r"\toprule",
                line(block.header),
                r"\midrule",
                *map(line, block.rows[start : start + _FLOAT_ROWS]),
                r"\bottomrule",
                r"\end{tabular}}",
                rf"\caption{{{caption}}}",
                r"\end{table*}",
            ]
            caption = "Continued from the previous table."
    return "\n".join(lines) + "\n"


def _latex_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return re.sub("-(?=-)", "-{}", one_line(cell).translate(_LATEX))
    value = rf"\textbf{{{_latex_cell(cell.text)}}}" if cell.bold else _latex_cell(cell.text)
    spread = cell.spread and rf"\,{{\scriptsize{_latex_cell(cell.spread.replace(' ', ''))}}}"
    # Marks take no width, so that the digits of a column line up.
    marks = cell.marks and rf"\rlap{{\textsuperscript{{{_latex_cell(cell.marks)}}}}}"
    return value + spread + marks


def plain_text(table: Table) -> str:
    """Aligned values for a terminal, without the caption, spreads or marks."""
    from rich.align import Align
    from rich.table import Table as Grid

    pieces = []
    for block in table.blocks():
        grid, labels = Grid.grid(padding=(0, 2)), block.label_columns
        for row in (block.header, *block.rows):
            cells = list(map(_plain_cell, row))
            grid.add_row(*cells[:labels], *map(Align.right, cells[labels:]))
        pieces.append(rendered(grid))
    return "\n\n".join(pieces)


def _plain_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return one_line(cell)
    return "-" if math.isnan(cell.value) else format(cell.value, cell.spec)


def _alignments(table: Table, left: str, right: str) -> list[str]:
    return [left] * table.label_columns + [right] * (len(table.header) - table.label_columns)
