"""A dataclass from flags and YAML files, and one short message for what was wrong with them."""

import codecs
import locale
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_type_hints

import yaml
from jsonargparse import ArgumentParser, Namespace

from seqknobs.classes import import_class, look_in_current_folder
from seqknobs.errors import InputError, cause_in
from seqknobs.files.strict_yaml import load_yaml, read_yaml

Config = TypeVar("Config")

_CONFIG_FLAGS = ("--config", "-c")


class Parser(ArgumentParser):
    def parse_args(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:  # type: ignore[override]
        look_in_current_folder()
        check_yaml_in(args or [])
        return super().parse_args(args and _keeping_layout_name(args), *more, **options)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if self.exit_on_error:
            sys.exit(f"error: {cause_in(message)}")
        super().error(message, ex)


def parse(kind: type[Config], command: str, arguments: list[str]) -> Config:
    parser = Parser(prog=f"seqknobs {command}", description=str(kind.__doc__).splitlines()[0])
    parser.add_argument("--config", action="config", help="A YAML file of these options. Later ones win.")
    parser.add_class_arguments(kind, as_group=False)
    given = parser.parse_args(arguments)
    _fill_nulls(kind, given, parser.get_defaults())
    values = parser.instantiate(given)
    return kind(**{name: value for name, value in vars(values).items() if name != "config"})


def _fill_nulls(kind: Any, given: Namespace, defaults: Namespace) -> None:
    """An option that is left empty, and cannot be None, keeps its default."""
    for name, hint in get_type_hints(kind).items():
        if given.get(name) is None and type(None) not in get_args(hint) and name in defaults:
            given[name] = defaults[name]
        elif is_dataclass(hint) and isinstance(given.get(name), Namespace):
            _fill_nulls(hint, given[name], defaults[name])


def check_yaml_in(arguments: Sequence[str]) -> None:
    """jsonargparse would not say which file is broken, and takes YAML's misreadings as they come."""
    for flag, value in _flags_and_values(arguments):
        if value.startswith(("{", "[")):
            with suppress(yaml.YAMLError):  # It may be plain text.
                _import_classes(load_yaml(value, flag, under=flag.lstrip("-").rpartition(".")[2]))
        elif flag.endswith(".class_path"):
            _import_classes({"class_path": value})
        elif (flag in _CONFIG_FLAGS or _names_yaml(value)) and os.path.isfile(value):  # noqa: PTH113
            tree = _read_for_the_parser(Path(value))
            if flag in _CONFIG_FLAGS and not isinstance(tree, dict):
                raise InputError(f"{value} sets no options. It needs lines of the form `name: value`.")
            for name in (value for _, value in _leaves(tree) if _names_yaml(value)):
                if os.path.isfile(named := Path(value).parent / name):  # noqa: PTH113
                    _read_for_the_parser(named)


def _flags_and_values(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A pair for each argument. The value is empty for a flag whose value is the next argument."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        flag, _, value = word.partition("=") if word.startswith("--") else (before, "", word)
        yield flag, value


def _read_for_the_parser(path: Path) -> Any:
    tree, encoding = read_yaml(path), codecs.lookup(locale.getpreferredencoding()).name
    if encoding != "utf-8" and not path.read_bytes().isascii():
        raise InputError(f"{path} is UTF-8, but this locale would have it read as {encoding}. Set PYTHONUTF8=1.")
    _import_classes(tree)
    return tree


def _import_classes(tree: Any) -> None:
    """Where an option also takes text, jsonargparse would hide a class's import error, and take it for a name."""
    if isinstance(tree, dict):
        if isinstance(path := tree.get("class_path"), str) and "." in path:
            import_class(path)
        tree = list(tree.values())
    for item in tree if isinstance(tree, list) else ():
        _import_classes(item)


def _names_yaml(value: Any) -> bool:
    return isinstance(value, str) and value.lower().endswith((".yaml", ".yml"))


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items() if isinstance(tree, dict) else ():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _keeping_layout_name(arguments: Sequence[str]) -> list[str]:
    """Repeats `layout: NAME` as `layout.name`, if a later flag or file sets a part of it and so would replace it."""
    named, kept = None, list(arguments)
    for n, (flag, value) in enumerate(_flags_and_values(arguments)):
        for key, item in _options_set(flag, value) if value else ():
            if key.rpartition(".")[2] == "layout" and isinstance(item, str) and not _names_yaml(item):
                named = [*arguments[: n + 1], f"--{key}.name={item}", *arguments[n + 1 :]]
            elif "layout" in key.split(".")[:-1] and named:
                kept = named
    return kept


def _options_set(flag: str, value: str) -> Iterator[tuple[str, Any]]:
    """The dotted names and the values that one flag gives."""
    tree: Any = value
    if (flag in _CONFIG_FLAGS or _names_yaml(value)) and os.path.isfile(value):  # noqa: PTH113
        tree = read_yaml(Path(value))
    elif value.startswith("{"):
        with suppress(yaml.YAMLError):
            tree = load_yaml(value, flag)
    return _leaves(tree if flag in _CONFIG_FLAGS else {flag.lstrip("-"): tree})
