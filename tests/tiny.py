"""Tiny random Hugging Face models, and made-up dialogues."""

import json
import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from seqknobs.vocabulary import Vocabulary

FAMILIES = ("bart", "t5", "flan")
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


def save_model(folder, family, seed=0, width=16, layers=4):
    """Its weights are large enough for attention to matter, and EOS is likely enough for responses to end."""
    torch.manual_seed(seed)
    tokenizer = tokenizer_of(family)
    if family == "bart":
        side = {"layers": layers, "attention_heads": 2, "ffn_dim": 24}
        sizes = {f"{name}_{size}": value for name in ("encoder", "decoder") for size, value in side.items()}
        config = transformers.BartConfig(vocab_size=len(tokenizer), d_model=width, max_position_embeddings=256, **sizes)
        model = transformers.BartForConditionalGeneration(config)
        model.final_logits_bias.normal_(std=0.3)[0, 2] = 3
        model.generation_config.update(num_beams=4, no_repeat_ngram_size=3, max_length=5)
    else:
        flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "flan" else {}
        sizes = {"d_model": width, "d_kv": 6, "d_ff": 24, "num_layers": layers, "num_heads": 2}
        config = transformers.T5Config(vocab_size=len(tokenizer) + 4, decoder_start_token_id=0, **sizes, **flan)
        model = transformers.T5ForConditionalGeneration(config)
        if flan:
            model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(mean=float("norm" in name and name.endswith("weight")), std=0.3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if family == "flan":  # as the published config has it
        config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
        (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def theirs(folder):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").eval()
