"""Finding the configs and the sample that come with seqknobs, from any folder."""

from pathlib import Path

_HERE = Path(__file__).parent
# A wheel has them inside this package, and a checkout beside it.
ROOT = _HERE if (_HERE / "configs").is_dir() else _HERE.parent


def find(name: str) -> str:
    """The shipped file that `configs/...` or `sample` names, unless the current folder has its own."""
    shipped = (name.startswith("configs/") or name.rstrip("/") == "sample") and (ROOT / name).exists()
    return str(ROOT / name) if shipped and not Path(name).exists() else name


def find_in(arguments: list[str]) -> list[str]:
    pairs = (word.partition("=") if word.startswith("--") else ("", "", word) for word in arguments)
    return [flag + equals + find(value) for flag, equals, value in pairs]
