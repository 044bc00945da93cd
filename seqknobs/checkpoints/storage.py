"""Reading models from the hub, folders and Lightning checkpoints, and writing them as Hugging Face folders."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from seqknobs.checkpoints.checkpoint import Checkpoint, ModelSpec
from seqknobs.checkpoints.generation_config import read_prompt
from seqknobs.checkpoints.hub import ModelFiles
from seqknobs.checkpoints.tokenizer_files import VOCABULARY_FILES, read_vocabulary, write_vocabulary
from seqknobs.checkpoints.weights import Weights, read_file
from seqknobs.errors import InputError
from seqknobs.files.output_folder import OutputFolder, matching
from seqknobs.files.reading import read_json, read_text
from seqknobs.files.writing import atomic
from seqknobs.model.families import FAMILIES, Config
from seqknobs.model.layers import ACTIVATIONS
from seqknobs.text.vocabulary import Vocabulary

KEY = "seqknobs"
"""The key of our settings in a Lightning checkpoint and in config.json."""

# A changed architecture gets a type and a weights file that no class of transformers will read.
_VARIANT_TYPE, _VARIANT_WEIGHTS = "seqknobs_", "seqknobs.safetensors"
_GENERATION, _TRAINED_ON = "generation_config.json", "trained_on.txt"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def load(
    name: str | Path,
    device: torch.device = torch.device("cpu"),
    dtype: torch.dtype = torch.float32,
    borrowed: bool = False,
) -> Checkpoint:
    """From a hub name, a Hugging Face folder or a `.ckpt` file, perhaps followed by `:SOURCE:TARGET` or `:TARGET`.

    A model that is `borrowed` for mixing or for a code reads only ids, so it needs no languages.
    """
    name, languages = split_languages(str(name))
    path = Path(name).expanduser()
    if path.is_dir() and not (path / "config.json").exists():
        found = ", ".join(map(str, sorted([*path.glob("**/export"), *path.glob("**/*.ckpt")])[:4]))
        raise InputError(f"{path} has no config.json, so it is not a model." + f" Below it are: {found}." * bool(found))
    if not path.exists() and (path.suffix == ".ckpt" or len(path.parts) > 2 or name.startswith(("/", ".", "~"))):
        raise InputError(f"The model {name} does not exist.")
    files = ModelFiles(str(path) if path.exists() else name)
    spec = _described(read_lightning(path)) if path.is_file() else _spec(files)
    if not borrowed:
        spec = spec.with_languages(languages or spec.vocabulary.languages, name)
    if path.is_file():
        return Weights(name, [path]).fill(spec, device, dtype)
    return Weights(files.name, _weight_files(files, spec)).from_transformers(spec, device, dtype)


def split_languages(name: str) -> tuple[str, list[str]]:
    """`model:en_XX:de_DE` gives the model and its two languages."""
    match = re.fullmatch(r"(.+?)((?::[\w-]+){1,2})", name)
    return (match[1], match[2].split(":")[1:]) if match and not Path(name).expanduser().exists() else (name, [])


def export(checkpoint: Checkpoint, folder: Path) -> None:
    OutputFolder(folder, ["*"], _earlier_export).check()
    spec, model = checkpoint.spec, checkpoint.model
    config, vocabulary, family = spec.config, spec.vocabulary, FAMILIES[spec.config["model_type"]]
    tensors: dict[str, Tensor] = {}
    for name, weight in model.state_dict().items():
        if name != "head.weight" or not model.architecture.tied_head:
            theirs = family.their_names(config, name)
            parts = [weight[None]] if name == "head.bias" else weight.chunk(len(theirs))
            tensors |= {key: part.to("cpu", torch.float32, copy=True) for key, part in zip(theirs, parts, strict=True)}
    changed = spec.variant.changes_architecture
    config = config | {KEY: spec.notes(), "architectures": None if changed else [family.transformers_class]}
    files = {
        "config.json": config | {"model_type": _VARIANT_TYPE * changed + config["model_type"]},
        _GENERATION: spec.generation_config(),
    }
    with atomic(folder) as new:
        new.mkdir()
        save_file(tensors, new / (_VARIANT_WEIGHTS if changed else _WEIGHTS[0]), {"format": "pt"})
        write_vocabulary(vocabulary, new)
        if spec.trained_on is not None:
            (new / _TRAINED_ON).write_text(spec.trained_on, encoding="utf-8")
        for name, content in files.items():
            (new / name).write_text(json.dumps(content, indent=2), encoding="utf-8")


def from_lightning(saved: Mapping[str, Any]) -> Checkpoint:
    spec, weights = _described(saved), saved["state_dict"].items()
    return spec.build({name.removeprefix("model."): w.to(torch.float32, copy=True) for name, w in weights})


def save(checkpoint: Checkpoint, path: Path, **more: Any) -> None:
    """Writes a `.ckpt` with no optimizer state."""
    weights = {f"model.{name}": weight for name, weight in checkpoint.model.state_dict().items()}
    with atomic(path) as new:
        torch.save({"state_dict": weights, KEY: checkpoint.spec.describe(), **more}, new)


def read_lightning(path: Path) -> dict[str, Any]:
    saved = read_file(path)
    if not isinstance(saved, dict) or "state_dict" not in saved:
        raise InputError(f"{path} is not a seqknobs checkpoint. For a Hugging Face model, give its folder.")
    return saved


def _earlier_export(folder: Path) -> list[Path]:
    """The files of an export of ours that the folder holds."""
    with suppress(InputError, TypeError):
        if KEY in read_json(folder / "config.json"):
            names = ["config.json", _GENERATION, _WEIGHTS[0], _VARIANT_WEIGHTS, _TRAINED_ON, *VOCABULARY_FILES]
            return matching(folder, names)
    return []


def _described(saved: Mapping[str, Any]) -> ModelSpec:
    if KEY not in saved:
        raise InputError(
            "The checkpoint does not hold one seqknobs model. Models that trained together each have theirs."
        )
    return ModelSpec.from_notes(saved[KEY]["config"], Vocabulary(**saved[KEY]["vocabulary"]), saved[KEY])


def _weight_files(files: ModelFiles, spec: ModelSpec) -> list[Path]:
    path = files[_VARIANT_WEIGHTS] if spec.variant.changes_architecture else files.first(*_WEIGHTS)
    if path.suffix != ".json":
        return [path]
    return [files[shard] for shard in sorted(set(files.json(path.name)["weight_map"].values()))]


def _spec(files: ModelFiles) -> ModelSpec:
    given = files.json("config.json")
    config, notes = _config(files.name, given), given.get(KEY)
    vocabulary = read_vocabulary(files, config, exported=bool(notes))
    generation = files.json(_GENERATION) if files.find(_GENERATION) else None
    if not notes:
        # As in transformers, the old keys in config.json count only if there is no generation_config.json.
        generation = given if generation is None else generation
        prompt = read_prompt(generation, config["decoder_start_token_id"])
        if not all(n in range(config.get("decoder_vocab_size") or config["vocab_size"]) for n in prompt):
            raise InputError(
                f"{files.name} starts its responses with the ids {prompt}, which are not all in its vocabulary. "
                "Correct `decoder_start_token_id` or `forced_bos_token_id` in its generation config."
            )
        return ModelSpec(config, vocabulary, foreign_prompt=prompt).with_generation_config(generation)
    trained_on = read_text(path) if (path := files.find(_TRAINED_ON)) else None
    spec = ModelSpec.from_notes(config, vocabulary, notes | {"trained_on": trained_on})
    if generation is None or generation == spec.generation_config():
        return spec
    # The file was edited, or has format 1. Format 1 kept its decoding only in this file, with two unused entries.
    unused = {"renormalize_logits": None, "bad_words_ids": None} if notes["format"] == 1 else {}
    return spec.with_generation_config(generation | unused)


def _config(name: str, given: Config) -> Config:
    kind = str(given.get("model_type", "nameless")).removeprefix(_VARIANT_TYPE)
    if kind not in FAMILIES:
        raise InputError(
            f"{name} is a {kind} model. seqknobs needs an encoder-decoder of these: {', '.join(FAMILIES)}."
        )
    if given.get("quantization_config"):
        raise InputError(f"{name} is quantized. Use the model that it was made from.")
    config = {"model_type": kind, "is_encoder_decoder": True} | FAMILIES[kind].config(given)
    if (activation := FAMILIES[kind].architecture(config).activation) not in ACTIVATIONS:
        raise InputError(f"{name} uses the activation {activation}, but seqknobs has {', '.join(ACTIVATIONS)}.")
    return config
