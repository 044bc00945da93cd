"""A dataclass from flags and YAML files, and one short message for what was wrong with them."""

import re
import sys
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml
from jsonargparse import ArgumentParser

from seqknobs.errors import InputError
from seqknobs.files import read_text

Config = TypeVar("Config")

_TYPES_TRIED = "Does not validate against"


class Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if self.exit_on_error:
            sys.exit(f"error: {_cause_in(message)}")
        super().error(message, ex)


def parse(kind: type[Config], command: str, arguments: list[str]) -> Config:
    parser = Parser(prog=f"seqknobs {command}", description=str(kind.__doc__).splitlines()[0])
    parser.add_argument("--config", action="config", help="A YAML file of these options. Later ones win.")
    parser.add_class_arguments(kind, as_group=False)
    values = parser.instantiate(parser.parse_args(arguments))
    return kind(**{name: value for name, value in vars(values).items() if name != "config"})


def check_seeds(seeds: list[int], name: str) -> None:
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"`{name}` is {seeds}, but needs one or more, all different.")


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {str(error).replace('<unicode string>', str(path))}") from error


def bad_input_in(error: BaseException) -> str | None:
    """The message for the user, if the input was at fault."""
    if isinstance(error, InputError) or _TYPES_TRIED in str(error):
        return _cause_in(str(error))
    return bad_input_in(error.__cause__) if error.__cause__ else None


def _cause_in(message: str) -> str:
    """jsonargparse buries the cause among all the types that it tried."""
    if _TYPES_TRIED not in message:
        return message
    noise = rf"{_TYPES_TRIED}|Subtypes:|Errors:|Given value( type)?: (<|Name|Nested)|Expected a <class 'NoneType'>"
    lines = dict.fromkeys(line.strip(" -") for line in message.splitlines() if not re.search(noise, line))
    causes = [line for line in lines if not line.startswith("Expected a <class")]
    return " ".join(line for line in (causes if any(line[-1:] == "." for line in causes) else lines) if line)
