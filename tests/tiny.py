"""Tiny random Hugging Face models, and made-up dialogues."""

import io
import json
import random

import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from seqknobs.text.vocabulary import Vocabulary

FAMILIES = ("bart", "t5", "flan")
KIN = ("mbart", "mbart50", "marian", "marian_separate", "pegasus", "blenderbot")
"""BART's relatives. `marian` has several target languages, and `marian_separate` a vocabulary for each side."""
WORDS = "do you like the old red fox and a blue river we saw near home today is that good".split()  # noqa: SIM905


def sentence(generator, low=2, high=9):
    return " ".join(generator.choices(WORDS, k=generator.randint(low, high))) + generator.choice(".?")


def dialogues(count, seed=0):
    generator = random.Random(seed)
    return [
        {
            "id": f"{seed}-{n}",
            "knowledge": sentence(generator),
            "turns": [sentence(generator) for _ in range(generator.randint(1, 6))],
            "target": sentence(generator, 5),
        }
        for n in range(count)
    ]


def documents(count, seed=0):
    return [
        {"source": {"title": e["knowledge"], "body": " ".join(e["turns"])}, "target": e["target"]}
        for e in dialogues(count, seed)
    ]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def tokenizer_of(family):
    if family == "bart":
        vocabulary = Vocabulary.train([" ".join(WORDS), "<speaker1> <speaker2>"] * 3, 330)
        return transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary.tokenizer, **vocabulary.roles)
    controls = ["<pad>", "</s>", "<unk>", "<extra_id_0>"]
    pieces = [f"▁{word}" for word in WORDS] + list("▁.?>12abcdefghijklmnopqrstuvwxyz") + ["speaker"]
    tokenizer = Tokenizer(models.Unigram([(c, 0.0) for c in controls] + [(piece, -2.0) for piece in pieces], 2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.add_special_tokens(controls)
    roles = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def marian_tokenizer(folder, separate):
    """As in published models, the two sides cut words differently, and vocab.json has its own order, with pad last."""
    pieces = []
    for side, size in {"source": 48, "target": 34}.items():
        generator, model = random.Random(0), io.BytesIO()
        texts = (sentence(generator) for _ in range(99))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=texts, model_writer=model, vocab_size=size, hard_vocab_limit=False, minloglevel=2
        )
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        cutter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces.append({cutter.id_to_piece(n) for n in range(3, len(cutter))})
    sides = pieces if separate else [pieces[0] | pieces[1] | {">>fr<<", ">>de<<"}] * 2
    for name, side in zip(("vocab.json", "target_vocab.json"), sides, strict=True):
        tokens = ["</s>", "<unk>", "<pad>", *sorted(side)] if separate else ["</s>", "<unk>", *sorted(side), "<pad>"]
        (folder / name).write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json", "target_vocab.json"))
    return transformers.MarianTokenizer(*files, separate_vocabs=separate)


def kin_tokenizer(folder, family):
    """Of the class that published models of the family have."""
    if family.startswith("marian"):
        return marian_tokenizer(folder, separate=family == "marian_separate")
    if family == "blenderbot":
        model = json.loads(Vocabulary.train([" " + " ".join(WORDS)] * 3, 330).tokenizer.to_str())["model"]
        return transformers.BlenderbotTokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
    pieces = [(piece, -2.0) for piece in [*(f"▁{word}" for word in WORDS), *"▁.?<>/_12Xabcdefghijklmnopqrstuvwxyz"]]
    if family == "pegasus":
        controls = ["<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk_2>", "<unk_3>", "<unk>"]
        return transformers.PegasusTokenizer(vocab=[(token, 0.0) for token in controls] + pieces, offset=4)
    module = getattr(transformers.models, family)
    codes = getattr(module, f"tokenization_{family}").FAIRSEQ_LANGUAGE_CODES
    first, last = ([(token, 0.0) for token in part] for part in (["<s>", "<pad>", "</s>", "<unk>"], [*codes, "<mask>"]))
    kind = transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer
    return kind(vocab=first + pieces + last)


def kin_model(family, tokenizer, sizes):
    kind = family.removesuffix("50").removesuffix("_separate")
    pad, eos, bos = tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.bos_token_id
    options = {
        "mbart": {},
        "mbart50": {"decoder_start_token_id": eos, "activation_function": "relu"},
        "marian": {"decoder_start_token_id": pad, "activation_function": "swish"},
        "marian_separate": {"decoder_start_token_id": pad, "share_encoder_decoder_embeddings": False},
        "pegasus": {"decoder_start_token_id": pad, "activation_function": "relu"},
        "blenderbot": {"decoder_start_token_id": bos, "max_position_embeddings": 128},
    }[family]
    if family == "marian_separate":
        options["decoder_vocab_size"] = len(tokenizer.target_encoder)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": pad, "eos_token_id": eos, "forced_eos_token_id": eos}
    config = transformers.AutoConfig.for_model(kind, scale_embedding=True, **ids | sizes | options)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    model.final_logits_bias.normal_(std=0.3)[0, eos] = 1.5
    model.generation_config.update(num_beams=4, no_repeat_ngram_size=3, max_length=5)
    if kind == "marian":
        model.generation_config.bad_words_ids = [[pad]]
    return model


def save_model(folder, family, seed=0, width=16, layers=4):
    """Its weights are large enough for attention to matter, and EOS is likely enough for responses to end."""
    torch.manual_seed(seed)
    tokenizer = kin_tokenizer(folder, family) if family in KIN else tokenizer_of(family)
    side = {"layers": layers, "attention_heads": 2, "ffn_dim": 24}
    sizes = {f"{name}_{size}": value for name in ("encoder", "decoder") for size, value in side.items()}
    if family in KIN:
        model = kin_model(family, tokenizer, sizes | {"d_model": width, "max_position_embeddings": 256})
    elif family == "bart":
        config = transformers.BartConfig(vocab_size=len(tokenizer), d_model=width, max_position_embeddings=256, **sizes)
        model = transformers.BartForConditionalGeneration(config)
        model.final_logits_bias.normal_(std=0.3)[0, 2] = 3
        model.generation_config.update(forced_bos_token_id=0, num_beams=4, no_repeat_ngram_size=3, max_length=5)
    else:
        flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "flan" else {}
        sizes = {"d_model": width, "d_kv": 6, "d_ff": 24, "num_layers": layers, "num_heads": 2}
        config = transformers.T5Config(vocab_size=len(tokenizer) + 4, decoder_start_token_id=0, **sizes, **flan)
        model = transformers.T5ForConditionalGeneration(config)
        if flan:
            model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                parameter.normal_(mean=float("norm" in name and name.endswith("weight")), std=0.3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if family == "flan":  # as the published config has it
        config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
        (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def theirs(folder):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").eval()
