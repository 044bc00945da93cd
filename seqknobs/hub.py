"""Loading through transformers, for the steered models and the judges alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqknobs.errors import InputError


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
