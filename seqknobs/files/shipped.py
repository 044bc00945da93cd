"""Finding the configs and the sample that come with seqknobs, from any folder."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
_DATA_FLAGS = ("--data", "--data.root", "--data.init_args.root")


def find(name: str) -> str:
    """The shipped file of this name, unless the current folder has its own."""
    shipped = name.partition("/")[0] in ("configs", "sample") and (ROOT / name).exists()
    return str(ROOT / name) if shipped and not Path(name).exists() else name


def find_in(arguments: list[str]) -> list[str]:
    """Applies `find` to the command-line arguments that name a YAML file or the data."""
    found = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        is_read = value.endswith(".yaml") or (flag or before) in _DATA_FLAGS
        found.append(flag + equals + (find(value) if is_read else value))
    return found
