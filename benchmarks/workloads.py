"""The models, contexts and knobs that the sections share. Each is made once in a run."""

import json
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.contenders import LAYOUT, Job
from benchmarks.options import Options
from datamodules.splits import Splits, spread
from seqknobs import Code, Decoding, Knobs, Layout, storage
from seqknobs.checkpoint import Blueprint
from seqknobs.examples import Example
from seqknobs.hub import quiet_transformers
from seqknobs.vocabulary import Vocabulary

DECODINGS = {
    "nucleus": Decoding(),
    "beam sampling": Decoding(num_beams=4, early_stopping=True),
    "greedy": Decoding(temperature=0),
    "beam search": Decoding(num_beams=4, temperature=0),
}
_PUBLISHED = {"BART-base": "facebook/bart-base", "T5-small": "google-t5/t5-small"}
_SENTINELS = 128  # as in a corpus with blocks of 256
_SPREAD_OF_LOGITS = 3


def _bart(vocabulary: int, width: int, heads: int, positions: int, **more: Any) -> dict[str, Any]:
    side = {"layers": 6, "attention_heads": heads, "ffn_dim": 4 * width}
    sides = {f"{name}_{size}": value for name in ("encoder", "decoder") for size, value in side.items()}
    sizes = {"vocab_size": vocabulary, "d_model": width, "max_position_embeddings": positions}
    return {"model_type": "bart", "attention_dropout": 0.1, **sizes, **sides, **more}


SIZES = {
    "BART-base": _bart(50265, 768, 12, 1024, activation_dropout=0.1),
    "T5-small": {
        "model_type": "t5",
        "vocab_size": 32128,
        "d_model": 512,
        "d_ff": 2048,
        "num_heads": 8,
        "num_layers": 6,
    },
    "mini": _bart(4096 + _SENTINELS, 64, 1, 256),
}


@cache
def splits(options: Options) -> Splits:
    return Splits(options.data)


def contexts(options: Options, count: int) -> list[Example]:
    """From the test split, which is repeated if it is too small."""
    examples = islice(cycle(spread(splits(options).read("test"), count)), count)
    return [replace(example, id=str(n)) for n, example in enumerate(examples)]


def bias_and_code(options: Options) -> Knobs:
    return Knobs(bias={"knowledge": 5}, code=Code(splits(options).questions(), bias=5, sample=10))


def job(options: Options, model: str, decoding: str, count: int) -> Job:
    blueprint, examples = blueprint_of(options, model), contexts(options, count)
    exact = replace(DECODINGS[decoding], min_new_tokens=options.tokens, max_new_tokens=options.tokens)
    vocabulary, ids = blueprint.vocabulary, blueprint.encode(examples).input_ids.tolist()
    prefix, *tokens = ([str(vocabulary.tokenizer.id_to_token(n)) for n in row] for row in [vocabulary.prefix, *ids])
    return Job(examples, exact, ids, tokens, prefix, blueprint.with_decoding(exact).generation_config())


@cache
def blueprint_of(options: Options, model: str) -> Blueprint:
    return replace(storage.load(source(options, model)).blueprint, layout=Layout.of(LAYOUT))


def is_random(options: Options, model: str) -> bool:
    return model not in options.models and (options.offline or model not in _PUBLISHED)


@cache
def source(options: Options, model: str) -> str:
    """The hub name or the folder of one of `SIZES`."""
    if not is_random(options, model):
        return (_PUBLISHED | options.models)[model]
    from transformers import AutoConfig, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast, set_seed

    folder, vocabulary = options.scratch / model, _vocabulary(options, SIZES[model]["vocab_size"])
    controls = {
        "pad_token_id": vocabulary.pad,
        "eos_token_id": vocabulary.eos,
        "decoder_start_token_id": vocabulary.eos,
    }
    set_seed(0)
    with quiet_transformers():
        made = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**SIZES[model], **controls))
        _sharpen(made)
        made.save_pretrained(folder)
    PreTrainedTokenizerFast(tokenizer_object=vocabulary.tokenizer, **vocabulary.roles).save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def _sharpen(model: Any) -> None:
    """A new model finds all tokens about as likely. Its last norm is scaled to give nuclei of a few dozen tokens."""
    gain = [weight for name, weight in model.get_decoder().named_parameters() if "final_layer_norm.weight" in name][-1]
    ids = torch.arange(8)[None]
    gain.normal_()
    gain *= _SPREAD_OF_LOGITS / model(ids, decoder_input_ids=ids).logits.std()


@cache
def converted(options: Options, model: str) -> str | None:
    """The model in CTranslate2's format, if that is installed."""
    if not find_spec("ctranslate2"):
        return None
    from ctranslate2.converters import TransformersConverter

    class Converter(TransformersConverter):
        def load_model(self, *arguments: Any, **more: Any) -> Any:
            loaded = super().load_model(*arguments, **more)
            loaded.config.normalize_before = False  # It reads this of a BART, but only old configs have it.
            return loaded

    with quiet_transformers():
        return Converter(source(options, model)).convert(str(Path(options.scratch, f"{model} for CTranslate2")))


def _vocabulary(options: Options, size: int) -> Vocabulary:
    """Trained on the data, and filled up to `size` with tokens that no text has."""
    texts = dict.fromkeys(text for example in splits(options).read("train") for text in example.turns or ())
    trained = Vocabulary.train(texts, size - _SENTINELS, _SENTINELS)
    definition = json.loads(trained.tokenizer.to_str())
    definition["model"]["vocab"] = trained.tokenizer.get_vocab() | {f"filler {n}": n for n in range(len(trained), size)}
    return Vocabulary(json.dumps(definition), trained.roles)
