"""YAML as jsonargparse reads it, but refusing what YAML would silently misread or blow up."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from seqknobs.errors import InputError
from seqknobs.files.limits import NESTING, YAML_BYTES, YAML_VALUES
from seqknobs.files.reading import read_text

_TAG = "tag:yaml.org,2002:"
_HOLD_NAMES = ("settings", "conditions", "paths")
_OCTAL_OR_BASE_60 = re.compile(r"[-+]?0+[1-9]\d+$|.*:")
_MEANINGS = {"bool": "true or false", "null": "nothing", "map": "a mapping", "int": "a number", "float": "a number"}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


class _Dumper(yaml.SafeDumper):
    pass


# As in jsonargparse, 1e-3 is a number and a date is text.
_Loader.add_constructor(f"{_TAG}timestamp", _Loader.construct_yaml_str)
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: Path) -> Any:
    try:
        return load_yaml(read_text(path, YAML_BYTES), str(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {str(error).replace('<unicode string>', str(path))}") from error


def load_yaml(text: str, origin: str, under: str = "") -> Any:
    """`under` is the key whose value `text` is. Raises `yaml.YAMLError` for what is not YAML at all."""
    _check_size(text, origin)
    if root := yaml.compose(text, _Loader):
        _check_meaning(root, under, origin)
    try:
        return yaml.load(text, _Loader)
    except (ValueError, KeyError) as error:  # From a scalar that does not fit its tag.
        raise yaml.YAMLError(error) from error


def dump_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


@dataclass
class _Extent:
    """Of a value, once its aliases are expanded."""

    anchor: str | None = None
    values: int = 1
    depth: int = 0


def _check_size(text: str, origin: str) -> None:
    """Works on the parser's events, which need no recursion and expand nothing."""
    unfinished, anchored = [_Extent()], dict[str | None, _Extent]()
    for event in yaml.parse(text, _Loader):
        done = _Extent(values=0)
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(_Extent(event.anchor, depth=1))
        elif isinstance(event, yaml.CollectionEndEvent):
            done = unfinished.pop()
        elif isinstance(event, yaml.ScalarEvent):
            done = _Extent(event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                _refuse(origin, event, f"the alias *{event.anchor} must come after the whole value that it names.")
            done = anchored[event.anchor]
        anchored[done.anchor], parent = done, unfinished[-1]
        parent.values, parent.depth = parent.values + done.values, max(parent.depth, done.depth + 1)
        if len(unfinished) - 1 + done.depth > NESTING:
            _refuse(origin, event, f"nested more than {NESTING} levels deep, which is the limit.")
        if parent.values > YAML_VALUES:
            _refuse(origin, event, f"more than {YAML_VALUES:,} values, with aliases expanded, which is the limit.")


def _check_meaning(node: yaml.Node, under: str, origin: str) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_meaning(item, under, origin)
    elif under == "phrases":
        _check_text(node, "phrase", origin)
    elif isinstance(node, yaml.MappingNode):
        _check_keys([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)], under, origin)
        for key, value in node.value:
            # A setting or a segment may be called anything, `phrases` too.
            named = under in (*_HOLD_NAMES, "bias")
            _check_meaning(value, "" if named else str(key.value).rpartition(".")[2], origin)
    elif _kind(node) in ("int", "float") and _OCTAL_OR_BASE_60.match(node.value):
        advice = "Put text in quotes, a space after a key's colon, and no zero before a number."
        _refuse(origin, node, f"YAML reads {node.value:.60} as a number in base 8 or 60. {advice}")


def _check_keys(keys: list[yaml.ScalarNode], under: str, origin: str) -> None:
    seen: dict[str, yaml.Node] = {}
    for key in (key for key in keys if _kind(key) != "merge"):
        _check_meaning(key, "", origin)
        if under in _HOLD_NAMES or _kind(key) in ("bool", "null"):
            _check_text(key, "name", origin)
        if key.value in seen:
            _refuse(origin, key, f"{key.value!r:.60} is already given on line {seen[key.value].start_mark.line + 1}.")
        seen[key.value] = key


def _check_text(node: yaml.Node, role: str, origin: str) -> None:
    if meaning := _MEANINGS.get(_kind(node)):
        what = f"the {role} {node.value!r:.60}" if isinstance(node, yaml.ScalarNode) else f"a {role} with a colon"
        _refuse(origin, node, f"YAML reads {what} as {meaning}. Put the text in quotes.")


def _kind(node: yaml.Node) -> str:
    return node.tag.removeprefix(_TAG)


def _refuse(origin: str, at: Any, problem: str) -> NoReturn:
    raise InputError(f"{origin}, line {at.start_mark.line + 1}: {problem}")
