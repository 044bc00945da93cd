"""Reading models from the hub, folders and Lightning checkpoints, and writing them as Hugging Face folders."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from seqknobs.checkpoint import Blueprint, Checkpoint
from seqknobs.decoding import Decoding
from seqknobs.errors import InputError
from seqknobs.files import atomic, read_json, read_text
from seqknobs.hub import load_tokenizer, quiet_transformers
from seqknobs.model.families import FAMILIES, Config
from seqknobs.vocabulary import Vocabulary

KEY = "seqknobs"
"""Where our notes are in a Lightning checkpoint and in config.json."""

# A changed architecture gets a type and a weights file that no class of transformers will read.
_VARIANT_TYPE, _VARIANT_WEIGHTS = "seqknobs_", "seqknobs.safetensors"
_DROPPED = ("task_specific_params", "forced_eos_token_id", "forced_bos_token_id", "_name_or_path", "dtype")


def load(name: str | Path) -> Checkpoint:
    """From a hub name, a Hugging Face folder or a `.ckpt` file, in float32 on the CPU."""
    path = Path(name).expanduser()
    if path.is_file():
        return from_lightning(read_lightning(path))
    if path.is_dir() and not (path / "config.json").exists():
        found = ", ".join(map(str, sorted([*path.glob("**/export"), *path.glob("**/*.ckpt")])[:4]))
        raise InputError(f"{path} has no config.json, so it is not a model." + f" Below it are: {found}." * bool(found))
    if not path.exists() and (path.suffix == ".ckpt" or len(path.parts) > 2 or str(name).startswith(("/", ".", "~"))):
        raise InputError(f"The model {name} does not exist.")
    if (path / _VARIANT_WEIGHTS).exists():
        return _load_variant(path)
    return _load_transformers(str(path if path.exists() else name))


def export(checkpoint: Checkpoint, folder: Path, decoding: Decoding) -> None:
    blueprint, model = checkpoint.blueprint, checkpoint.model
    config, vocabulary, family = blueprint.config, blueprint.vocabulary, FAMILIES[blueprint.config["model_type"]]
    tensors: dict[str, Tensor] = {}
    for name, weight in model.state_dict().items():
        if name != "head.weight" or not model.architecture.tied_head:
            theirs = family.their_names(config, name)
            parts = [weight[None]] if name == "head.bias" else weight.chunk(len(theirs))
            tensors |= {key: part.to("cpu", torch.float32, copy=True) for key, part in zip(theirs, parts, strict=True)}
    changed = blueprint.variant.changes_architecture
    config = config | {KEY: blueprint.notes(), "architectures": None if changed else [family.transformers_class]}
    files = {
        "config.json": config | {"model_type": _VARIANT_TYPE * changed + config["model_type"]},
        "generation_config.json": decoding.for_transformers(vocabulary, blueprint.start),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **vocabulary.roles},
    }
    with atomic(folder) as new:
        new.mkdir()
        save_file(tensors, new / (_VARIANT_WEIGHTS if changed else "model.safetensors"), {"format": "pt"})
        vocabulary.tokenizer.save(str(new / "tokenizer.json"))
        for name, content in files.items():
            (new / name).write_text(json.dumps(content, indent=2), encoding="utf-8")


def from_lightning(saved: Mapping[str, Any]) -> Checkpoint:
    if KEY not in saved:
        raise InputError(
            "The checkpoint does not hold one seqknobs model. Models that trained together each have theirs."
        )
    weights = {
        name.removeprefix("model."): weight.to(torch.float32, copy=True) for name, weight in saved["state_dict"].items()
    }
    return Blueprint.from_description(saved[KEY]).build(weights)


def save(checkpoint: Checkpoint, path: Path, **more: Any) -> None:
    """As a `.ckpt` with no optimizer."""
    weights = {f"model.{name}": weight for name, weight in checkpoint.model.state_dict().items()}
    with atomic(path) as new:
        torch.save({"state_dict": weights, KEY: checkpoint.blueprint.describe(), **more}, new)


def read_lightning(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is not a seqknobs checkpoint, or is damaged.") from error


def _load_variant(folder: Path) -> Checkpoint:
    config = read_json(folder / "config.json")
    config["model_type"] = config["model_type"].removeprefix(_VARIANT_TYPE)
    vocabulary = Vocabulary(read_text(folder / "tokenizer.json"), _roles(read_json(folder / "tokenizer_config.json")))
    return _convert(config, vocabulary, load_file(folder / _VARIANT_WEIGHTS))


def _load_transformers(name: str) -> Checkpoint:
    from transformers import AutoModelForSeq2SeqLM, PreTrainedConfig

    try:
        with quiet_transformers():
            kind = PreTrainedConfig.get_config_dict(name)[0].get("model_type")
            if kind not in FAMILIES:
                raise InputError(
                    f"{name} is a {kind} model. seqknobs needs an encoder-decoder of these: {', '.join(FAMILIES)}."
                )
            tokenizer = load_tokenizer(name)
            model, report = AutoModelForSeq2SeqLM.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
    except (OSError, SafetensorError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot load the model {name}, as a folder or from the hub: {reason}") from error
    if report["missing_keys"]:
        raise InputError(f"{name} lacks weights, such as {min(report['missing_keys'])}.")
    vocabulary = Vocabulary(tokenizer.backend_tokenizer.to_str(), _roles(tokenizer.special_tokens_map))
    config = {
        key: value for key, value in json.loads(model.config.to_json_string(False)).items() if key not in _DROPPED
    }
    config.setdefault("decoder_start_token_id", vocabulary.pad)  # T5's, which a config made by hand may leave out
    # transformers 5 calls every T5 tied, even one whose head is its own, so the weights have the last word.
    shared = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    config["tie_word_embeddings"] = shared and config.get("scale_decoder_outputs", True)
    return _convert(config, vocabulary, model.state_dict())


def _convert(config: Config, vocabulary: Vocabulary, theirs: Mapping[str, Tensor]) -> Checkpoint:
    notes = config.pop(KEY, None)
    blueprint = Blueprint.from_notes(config, vocabulary, notes) if notes else Blueprint(config, vocabulary)
    family, weights = FAMILIES[config["model_type"]], dict[str, Tensor]()
    for name, empty in blueprint.skeleton().state_dict().items():
        if name == "head.weight" and config["tie_word_embeddings"]:
            weights[name] = weights["embedding.weight"]
        else:
            weights[name] = torch.cat([theirs[key] for key in family.their_names(config, name)]).view_as(empty)
    return blueprint.build(weights)


def _roles(tokens: Mapping[str, Any]) -> dict[str, str]:
    return {role: str(token) for role, token in tokens.items() if role.endswith("_token")}
