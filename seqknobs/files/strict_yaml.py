"""YAML with the values that jsonargparse reads, and a check for what YAML would silently misread."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from seqknobs.errors import InputError
from seqknobs.files.limits import NESTING, YAML_BYTES, YAML_VALUES
from seqknobs.files.reading import read_text

_TAG = "tag:yaml.org,2002:"
_NAMED_BY_USERS = ("settings", "conditions", "paths")
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0+[1-9]\d+$|.*:")
_MEANINGS = {"bool": "true or false", "null": "nothing", "map": "a mapping", "int": "a number", "float": "a number"}
_TOO_DEEP = f"nested more than {NESTING} levels deep, with aliases expanded, which is the limit."

_Loader: Any = type("_Loader", (getattr(yaml, "CSafeLoader", yaml.SafeLoader),), {})
_Dumper: Any = type("_Dumper", (yaml.SafeDumper,), {})
# As in jsonargparse, 1e-3 is a number and a date is text.
_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_yaml_str)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: Path) -> Any:
    try:
        return load_yaml(read_text(path, YAML_BYTES), str(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {str(error).replace('<unicode string>', str(path))}") from error


def load_yaml(text: str, origin: str, parent: str = "") -> Any:
    """`parent` is the key whose value `text` is. Raises `yaml.YAMLError` for what is not YAML at all."""
    depth = line = 0
    for event in yaml.parse(text, _Loader):  # Deep nesting would overflow the stack of `yaml.compose`.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > NESTING:
            _refuse(origin, event.start_mark.line, _TOO_DEEP)  # type: ignore[union-attr]
    for number, (node, role, depth) in enumerate(_walk(yaml.compose(text, _Loader), parent)):
        line = max(line, node.start_mark.line)  # An alias's value is on an earlier line than the alias.
        if depth > NESTING:
            _refuse(origin, line, _TOO_DEEP)
        if number >= YAML_VALUES:
            _refuse(origin, line, f"more than {YAML_VALUES:,} values, with aliases expanded, which is the limit.")
        _check_meaning(node, role, origin)
    try:
        return yaml.load(text, _Loader)
    except (ValueError, KeyError) as error:  # From a scalar that does not fit its tag.
        raise yaml.YAMLError(error) from error


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _walk(node: yaml.Node | None, parent: str, depth: int = 0) -> Iterator[tuple[yaml.Node, str, int]]:
    """Each node, with its role if it has to be text (`phrase` or `name`), and its depth. Follows aliases."""
    if isinstance(node, yaml.SequenceNode):
        yield node, "", depth + 1
        for item in node.value:
            yield from _walk(item, parent, depth + 1)
    elif node:
        yield node, "phrase" if parent == "phrases" else "", depth + isinstance(node, yaml.MappingNode)
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            yield key, "name" if parent in _NAMED_BY_USERS or key.tag in (f"{_TAG}bool", f"{_TAG}null") else "", depth
            # A setting or a segment may be called anything, even `phrases`.
            is_option = isinstance(key, yaml.ScalarNode) and parent not in (*_NAMED_BY_USERS, "bias")
            yield from _walk(value, key.value.rpartition(".")[2] if is_option else "", depth + 1)


def _check_meaning(node: yaml.Node, role: str, origin: str) -> None:
    kind, line = node.tag.removeprefix(_TAG), node.start_mark.line
    if role and kind in _MEANINGS:
        what = f"a {role} with a colon" if kind == "map" else f"the {role} {node.value!r:.60}"
        _refuse(origin, line, f"YAML reads {what} as {_MEANINGS[kind]}. Put the text in quotes.")
    if kind in ("int", "float") and isinstance(node, yaml.ScalarNode) and _OCTAL_OR_BASE_60.match(node.value):
        advice = "Put text in quotes, a space after a key's colon, and no zero before a number."
        _refuse(origin, line, f"YAML reads {node.value:.60} as a number in base 8 or 60. {advice}")
    seen: dict[str, Any] = {}
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode) and key.value != "<<" and seen.setdefault(key.value, key) is not key:
            first = seen[key.value].start_mark.line + 1
            _refuse(origin, key.start_mark.line, f"{key.value!r:.60} is already given on line {first}.")


def _refuse(origin: str, line: int, problem: str) -> NoReturn:
    raise InputError(f"{origin}, line {line + 1}: {problem}")
