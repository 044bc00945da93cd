"""An evaluation's settings, from YAML in which any knob may list several values."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from seqknobs import InputError, Knobs
from seqknobs_lab.arguments import bad_input_in, read_yaml
from seqknobs_lab.shipped import find

MOST_CANDIDATES = 1000
_TAKE_LISTS = ("phrases", "layers", "mix")
_NAME_FILES = ("phrases", "encoder", "model")


@dataclass(frozen=True)
class Setting:
    name: str
    knobs: Knobs
    model: str | None = None
    """A model of its own, in place of the evaluation's."""

    def as_yaml(self) -> str:
        return yaml.safe_dump(asdict(self.knobs), sort_keys=False, allow_unicode=True)


def candidates(name: str, given: Mapping[str, Any] | str | None, paths: Mapping[str, str | None]) -> list[Setting]:
    """A setting for each combination of the listed values. `given` may be the path of a knobs file."""
    tree = (read_yaml(Path(find(given))) if isinstance(given, str) else given) or {}
    if not isinstance(tree, dict):
        raise InputError(f"Setting {name} is {tree!r:.60}, but must map the names of knobs to their values.")
    settings = {}
    try:
        for filled, choices in _expand(tree, (), paths):
            label = f"{name} ({', '.join(choices)})" if choices else name
            model = filled.pop("model", None)
            settings[label] = Setting(
                label, _parser().instantiate(_parser().parse_object({"knobs": filled})).knobs, model
            )
    except (ArgumentError, ValueError) as error:
        raise InputError(f"Setting {name}: {bad_input_in(error) or error}") from error
    return list(settings.values())


def _expand(node: Any, path: tuple[Any, ...], paths: Mapping[str, str | None]) -> list[tuple[Any, list[str]]]:
    """Each value that `node` stands for, with the choices that lead to it."""
    if isinstance(node, list) and _lists_choices(node, path):
        _check_count(len(node))
        expanded = (pair for item in node for pair in _expand(item, path, paths))
        return [(value, [f"{'.'.join(map(str, path))}={_brief(value)}"]) for value, _ in expanded]
    if isinstance(node, dict | list):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        options = [_expand(node[key], (*path, key), paths) for key in keys]
        _check_count(math.prod(map(len, options)))
        combined = (([v for v, _ in parts], [c for _, some in parts for c in some]) for parts in product(*options))
        return [(dict(zip(keys, v, strict=True)) if isinstance(node, dict) else v, choices) for v, choices in combined]
    if isinstance(node, str) and path[-1] in _NAME_FILES and node in paths:
        if paths[node] is None:
            raise InputError(f"give the path of {node} as --paths.{node}.")
        return [(paths[node], [])]
    return [(node, [])]


def _lists_choices(items: list[Any], path: tuple[Any, ...]) -> bool:
    """Where a list is one value, several take a list of lists, or a list that holds null or names of layers."""
    if path[-1] not in _TAKE_LISTS or path[0] == "bias":
        return True
    return any(item is None or isinstance(item, list | str if path[-1] == "layers" else list) for item in items)


def _check_count(count: int) -> None:
    if not 0 < count <= MOST_CANDIDATES:
        raise InputError(f"its lists give {count:,} combinations, but there may be 1 to {MOST_CANDIDATES:,}.")


def _brief(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace('"', "")


@cache
def _parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--knobs", type=Knobs)
    return parser
