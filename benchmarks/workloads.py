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
from seqknobs import Code, Decoding, Knobs, Layout
from seqknobs.checkpoints import storage
from seqknobs.checkpoints.checkpoint import ModelSpec
from seqknobs.checkpoints.hub import quiet_transformers
from seqknobs.datamodules.splits import Splits, spread
from seqknobs.text.batch import HIDDEN
from seqknobs.text.examples import Example, split_speaker
from seqknobs.text.vocabulary import Vocabulary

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
_TINY = {
    "bart": _bart(512, 16, 1, 1024, encoder_layers=1, decoder_layers=1),
    "t5": SIZES["T5-small"]
    | {"vocab_size": 512, "d_model": 16, "d_ff": 16, "d_kv": 16, "num_heads": 1, "num_layers": 1},
}
_MOST_TURNS = 12


@cache
def splits(options: Options) -> Splits:
    return Splits(options.data)


def contexts(options: Options, count: int) -> list[Example]:
    """From the test split, which is repeated if it is too small."""
    examples = islice(cycle(spread(splits(options).read("test"), count)), count)
    return [replace(example, id=str(n)) for n, example in enumerate(examples)]


def uneven_contexts(options: Options, count: int) -> list[Example]:
    """Plain sources of 1 to 12 turns, after a few words that a bias can act on."""
    turns = cycle(split_speaker(example.cue)[1] for example in splits(options).read("test"))
    sources = (" ".join(islice(turns, 1 + 5 * n % _MOST_TURNS)) for n in range(count))
    return [
        Example(str(n), source={"knowledge": "summarize:", "source": text}, target=next(turns))
        for n, text in enumerate(sources)
    ]


def bias_and_code(options: Options) -> Knobs:
    return Knobs(bias={"knowledge": 5}, code=Code(splits(options).questions(), bias=5, sample=10))


def job(options: Options, model: str, decoding: str, count: int, layout: str = LAYOUT) -> Job:
    """One batch. Under `plain`, its inputs are of uneven length."""
    spec = replace(spec_of(options, model), layout=Layout.of(layout))
    examples = (uneven_contexts if layout == "plain" else contexts)(options, count)
    exact = replace(DECODINGS[decoding], min_new_tokens=options.tokens, max_new_tokens=options.tokens)
    batch, name_of = spec.encode(examples), spec.vocabulary.tokenizer.id_to_token
    ids = [row[seen].tolist() for row, seen in zip(batch.input_ids, batch.segments != HIDDEN, strict=True)]
    prefix, *tokens = ([str(name_of(n)) for n in row] for row in [spec.prompt[1:], *ids])
    return Job(examples, exact, ids, tokens, prefix, spec.with_decoding(exact).generation_config(), count)


@cache
def spec_of(options: Options, model: str) -> ModelSpec:
    return storage.load(source(options, model)).spec


def is_random(options: Options, model: str) -> bool:
    return model not in options.models and (options.offline or model not in _PUBLISHED)


@cache
def source(options: Options, model: str) -> str:
    """The hub name or the folder of one of `SIZES`."""
    if not is_random(options, model):
        return (_PUBLISHED | options.models)[model]
    from transformers import AutoConfig, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast, set_seed
    from transformers.utils.logging import disable_progress_bar

    sizes = _TINY[SIZES[model]["model_type"]] if options.tiny else SIZES[model]
    folder, vocabulary = options.scratch / model, _vocabulary(options, sizes["vocab_size"])
    controls = {
        "pad_token_id": vocabulary.pad,
        "eos_token_id": vocabulary.eos,
        "decoder_start_token_id": vocabulary.eos,
    }
    set_seed(0)
    disable_progress_bar()
    with quiet_transformers():
        made = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(**sizes, **controls))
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
