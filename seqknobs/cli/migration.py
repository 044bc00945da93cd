"""Reading the configs of version 0.2.0, in which our classes have no `seqknobs.` before their paths."""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seqknobs.classes import look_in_current_folder
from seqknobs.errors import InputError

_OLD_PATH = re.compile(
    r"lightning_modules(\.finetuner|\.denoiser)?\.(FineTuner|Denoiser)"
    r"|datamodules\.(dialogue\.DialogueData|text\.TextData)"
    r"|datamodules\.objectives\.(MaskedLanguageModel|SentencePermutation|(Full|Mass|Sentinel)Infilling|Mixture)"
    r"|callbacks(\.(checkpoints|export|patience|predictions|probe))?"
    r"\.(Checkpoints|Export|Patience|PredictionWriter|CtxAugProbe)"
)


def migrated(tree: Any) -> Any:
    """Loaded YAML with today's class paths. A path that names a class of the user's own stays as it is."""
    if isinstance(tree, dict):
        return {key: migrated(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [migrated(item) for item in tree]
    if isinstance(tree, str) and _OLD_PATH.fullmatch(tree) and not _names_users_class(tree):
        return f"seqknobs.{tree}"
    return tree


def _names_users_class(path: str) -> bool:
    look_in_current_folder()
    module, _, name = path.rpartition(".")
    package = find_spec(module.partition(".")[0])
    # In a checkout of seqknobs, of any version, the packages with the old names are ours.
    if not package or (package.origin and (Path(package.origin).parents[1] / "seqknobs/errors.py").is_file()):
        return False
    try:
        return hasattr(import_module(module), name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module:
            return False
        raise InputError(
            f"Cannot tell whether {path} is your class: importing your {module} raised {type(error).__name__}: "
            f"{error}. Mend that, or write seqknobs.{path} if you mean the class of seqknobs."
        ) from error
