"""Importing the classes that a config or a flag names."""

import sys
from importlib import import_module
from pathlib import Path

from seqknobs.errors import InputError


def look_in_current_folder() -> None:
    """Makes `mine.py` in the current folder importable. It comes last, so that it cannot hide a library."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


def import_class(path: str) -> type:
    """The class with a dotted path such as `mine.ExactMatch`."""
    look_in_current_folder()
    module, _, name = path.rpartition(".")
    try:
        found = import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise InputError(
                f"Cannot import {path}: there is no module {error.name}. "
                "Put it in the current folder or on PYTHONPATH, or install it."
            ) from error
        raise InputError(f"Cannot import {path}: importing {module} raised {type(error).__name__}: {error}") from error
    if not hasattr(found, name):
        raise InputError(f"Cannot import {path}: {getattr(found, '__file__', None) or module} has no {name}.")
    return getattr(found, name)
