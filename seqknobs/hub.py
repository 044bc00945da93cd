"""Files from the hub, and loading through transformers, for the steered models and the judges alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqknobs.errors import InputError


class ModelFiles:
    """The files of a folder or a hub repository. Each is downloaded only when asked for."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, file: str) -> Path:
        return self.first(file)

    def first(self, *files: str) -> Path:
        for file in files:
            if path := self.find(file):
                return path
        where = "" if Path(self.name).is_dir() else ", or the hub cannot be reached"
        raise InputError(f"Cannot load the model {self.name}: it has no {' or '.join(files)}{where}.")

    def find(self, file: str) -> Path | None:
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file))
        except errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"Cannot load the model {self.name}, as a folder or from the hub: {reason}") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its load report and its bar for reading weights. Downloads keep theirs."""
    from transformers.utils import logging

    def bar(factory: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return factory(*arguments, **options | ({"disable": True} if options.get("desc") == "Loading weights" else {}))

    verbosity, hook = logging.get_verbosity(), logging.set_tqdm_hook(bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def load_tokenizer(name: str, **options: Any) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False, **options)
    # Given a folder with no tokenizer, transformers makes one that knows no words.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise InputError(f"{name} has no tokenizer. Save one into it with `tokenizer.save_pretrained`.")
    return tokenizer
