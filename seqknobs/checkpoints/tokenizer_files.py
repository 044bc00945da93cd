"""Reads and writes a `Vocabulary` as the files of a transformers tokenizer."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, processors

from seqknobs.checkpoints.hub import ModelFiles, load_tokenizer, loading, quiet_transformers
from seqknobs.errors import InputError
from seqknobs.files.reading import read_text
from seqknobs.text.vocabulary import Vocabulary

VOCABULARY_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    "target_vocab.json",
    "source.spm",
    "target.spm",
)
"""What `write_vocabulary` may write."""

_CLEANS = "clean_up_tokenization_spaces"
_MARIAN_ROLES = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_MARIAN_LANGUAGE = re.compile(">>.+<<")


def read_vocabulary(files: ModelFiles, config: Mapping[str, Any], exported: bool) -> Vocabulary:
    """An export's tokenizer.json is final. In other models, the tokenizer's class changes what the files say."""
    if config["model_type"] == "marian" and files.find("source.spm"):
        with loading(f"the SentencePiece models of {files.name}"):
            return _read_marian(files)
    if exported:
        settings, path = files.json("tokenizer_config.json"), files["tokenizer.json"]
        with loading(str(path)):
            return Vocabulary(read_text(path), _roles(settings), cleans_spaces=settings.get(_CLEANS, False))
    with quiet_transformers():
        tokenizer = load_tokenizer(files.name)
    if not tokenizer.is_fast:
        raise InputError(f"{files.name} has a {type(tokenizer).__name__}, which seqknobs does not support.")
    backend, roles = tokenizer.backend_tokenizer, _roles(tokenizer.special_tokens_map)
    # BERT's tokenizer has no EOS, or one that it never writes. Then the config says which token ends a text.
    for role in ("eos_token", "pad_token"):
        number = config[f"{role}_id"]
        if role not in roles or (role == "eos_token" and number == backend.encode("a").ids[-1]):
            if not isinstance(number, int) or number not in tokenizer.added_tokens_decoder:
                raise InputError(
                    f"The tokenizer of {files.name} has no `{role}`, and `{role}_id` in config.json, {number}, is none "
                    "of its special tokens. Set one of the two."
                )
            roles[role] = backend.id_to_token(number)
    cleans = tokenizer.clean_up_tokenization_spaces and not isinstance(backend.model, models.BPE)  # as in transformers
    return Vocabulary(backend.to_str(), roles, cleans_spaces=cleans)


def write_vocabulary(vocabulary: Vocabulary, folder: Path) -> None:
    if vocabulary.pieces:
        config = _write_marian(vocabulary, folder)
    else:
        vocabulary.tokenizer.save(str(folder / "tokenizer.json"))
        config = {"tokenizer_class": "PreTrainedTokenizerFast"}
        if vocabulary.languages:
            source, target = vocabulary.languages
            kind = "MBart50Tokenizer" if vocabulary.prefix else "MBartTokenizer"
            config = {"tokenizer_class": kind, "src_lang": source, "tgt_lang": target}
    config[_CLEANS] = vocabulary.cleans_spaces
    (folder / "tokenizer_config.json").write_text(json.dumps(config | vocabulary.roles, indent=2), encoding="utf-8")


def _roles(tokens: Mapping[str, Any]) -> dict[str, str]:
    return {role: token for role, token in tokens.items() if role.endswith("_token") and isinstance(token, str)}


def _read_marian(files: ModelFiles) -> Vocabulary:
    config = files.json("tokenizer_config.json") if files.find("tokenizer_config.json") else {}
    added = config.get("added_tokens_decoder", {}).values()
    if words := [token["content"] for token in added if not token["special"]]:
        raise InputError(f"{files.name} has words added to its Marian tokenizer, such as {words[0]!r}: unsupported.")
    controls, cleans = [token["content"] for token in added], config.get(_CLEANS, False)
    numbers = files.json("target_vocab.json" if config.get("separate_vocabs") else "vocab.json")
    source = _marian_side(files.json("vocab.json"), files["source.spm"], controls)
    return Vocabulary(**_marian_side(numbers, files["target.spm"], controls), source=source, cleans_spaces=cleans)


def _marian_side(ids: dict[str, int], pieces: Path, controls: Sequence[str]) -> dict[str, Any]:
    tokenizer = Tokenizer(models.WordLevel(ids, "<unk>"))
    tokenizer.add_special_tokens([*_MARIAN_ROLES.values(), *filter(_MARIAN_LANGUAGE.fullmatch, ids), *controls])
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", ids["</s>"])])
    tokenizer.decoder = decoders.Metaspace()
    encoded = base64.b64encode(pieces.read_bytes()).decode()
    return {"definition": tokenizer.to_str(), "roles": _MARIAN_ROLES, "pieces": encoded}


def _write_marian(target: Vocabulary, folder: Path) -> dict[str, Any]:
    source = target.source
    separate = source.tokenizer.get_vocab() != target.tokenizer.get_vocab()
    for name, side in {"source.spm": source, "target.spm": target}.items():
        (folder / name).write_bytes(base64.b64decode(side.pieces or ""))
    for name, side in ({"vocab.json": source} | ({"target_vocab.json": target} if separate else {})).items():
        ids = sorted(side.tokenizer.get_vocab().items(), key=lambda entry: entry[1])
        (folder / name).write_text(json.dumps(dict(ids)), encoding="utf-8")
    controls = {n: token for n, token in source.controls.items() if not _MARIAN_LANGUAGE.fullmatch(token)}
    added = {n: {"content": token, "special": True, "normalized": False} for n, token in sorted(controls.items())}
    return {"tokenizer_class": "MarianTokenizer", "separate_vocabs": separate, "added_tokens_decoder": added}
