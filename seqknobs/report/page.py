"""Fills a template of this package, with everything escaped unless it is marked as markup."""

from pathlib import Path
from typing import Any

from seqknobs.files.writing import write_text


def write_page(target: Path, template: str, **values: Any) -> None:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("seqknobs.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_text(target, environment.get_template(template).render(values))
