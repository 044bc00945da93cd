"""A dataclass from flags and YAML files."""

from typing import TypeVar

from jsonargparse import ArgumentParser

Config = TypeVar("Config")


def parse(kind: type[Config], command: str, arguments: list[str]) -> Config:
    parser = ArgumentParser(prog=f"seqknobs {command}", description=str(kind.__doc__).splitlines()[0])
    parser.add_argument("--config", action="config", help="A YAML file of these options. Later ones win.")
    parser.add_class_arguments(kind, as_group=False)
    values = parser.instantiate(parser.parse_args(arguments))
    return kind(**{name: value for name, value in vars(values).items() if name != "config"})
