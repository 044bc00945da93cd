"""A dataclass from flags and YAML files, and what was wrong with them."""

import re
from typing import TypeVar

from jsonargparse import ArgumentParser

from seqknobs.errors import InputError

Config = TypeVar("Config")


def parse(kind: type[Config], command: str, arguments: list[str]) -> Config:
    parser = ArgumentParser(prog=f"seqknobs {command}", description=str(kind.__doc__).splitlines()[0])
    parser.add_argument("--config", action="config", help="A YAML file of these options. Later ones win.")
    parser.add_class_arguments(kind, as_group=False)
    values = parser.instantiate(parser.parse_args(arguments))
    return kind(**{name: value for name, value in vars(values).items() if name != "config"})


def bad_input_in(error: BaseException) -> str | None:
    """The message for the user, if the input was at fault. jsonargparse buries it among the types that it tried."""
    if isinstance(error, InputError):
        return str(error)
    if str(error).startswith("Does not validate against"):
        return " ".join(re.findall(r"^\s*- (?!Expected a |Does not validate)(.*)", str(error), re.MULTILINE))
    return bad_input_in(error.__cause__) if error.__cause__ else None
