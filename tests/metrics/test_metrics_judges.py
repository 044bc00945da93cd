"""The metrics that ask a Hugging Face model: tiny random ones for the mechanics, the real ones for the values."""

import math
import shutil

import numpy as np
import pytest
import torch
import transformers
from jsonargparse import ArgumentParser

from seqknobs.errors import InputError
from seqknobs.metrics import BertScore, Classifier, DialogueAct, Metric, Perplexity, metric
from seqknobs.metrics.classifier import ClassifierJudge
from seqknobs.metrics.judge import Judge
from seqknobs.text.vocabulary import Vocabulary
from tests.metrics.test_metrics import AWKWARD, responses_of, value

TEXTS = ["I love this film so much!", "That was dull, and far too long.", "Hi", "Do you ski?"]
LABELS = {0: "other", 1: "PropQ", 2: "tag"}


@pytest.fixture(autouse=True)
def fresh_judges():
    yield
    Judge.shared.cache_clear()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    vocabulary = Vocabulary.train(TEXTS, 300)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary.tokenizer, **vocabulary.roles)
    tokenizer.cls_token, tokenizer.sep_token = "<s>", "</s>"
    shape = {"vocab_size": len(vocabulary), "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"max_position_embeddings": 34, "initializer_range": 0.5, "id2label": LABELS}

    def roberta(**options):
        return transformers.RobertaConfig(intermediate_size=16, **shape, **options)

    gpt2 = transformers.GPT2Config(bos_token_id=0, eos_token_id=2, **shape)
    torch.manual_seed(0)
    models = {
        "classifier": transformers.RobertaForSequenceClassification(roberta()),
        "tagger": transformers.RobertaForSequenceClassification(roberta(problem_type="multi_label_classification")),
        "unpadded": transformers.GPT2ForSequenceClassification(gpt2),
        "masked": transformers.RobertaForMaskedLM(roberta()),
        "causal": transformers.GPT2LMHeadModel(gpt2),
    }
    root = tmp_path_factory.mktemp("judges")
    for name, model in models.items():
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return {name: str(root / name) for name in models}


@pytest.fixture(params=["classifier", "unpadded", "act", "perplexity", "bertscore"])
def judged(request, tiny):
    return {
        "classifier": Classifier(tiny["classifier"], "tag", "tag", report="probability"),
        "unpadded": Classifier(tiny["unpadded"], "tag", "tag", report="probability"),
        "act": DialogueAct("PropQ", per_response=True, model=tiny["classifier"], labels=["PropQ", "tag"]),
        "perplexity": Perplexity(tiny["causal"]),
        "bertscore": BertScore(tiny["masked"], layer=1, baseline=0.5),
    }[request.param]


def pipeline_scores(model, texts):
    outputs = transformers.pipeline("text-classification", model, top_k=None, device="cpu")(texts)
    return [{entry["label"]: entry["score"] for entry in output} for output in outputs]


def test_awkward_texts_give_finite_rows_in_any_order_and_batch(judged):
    texts = AWKWARD + TEXTS
    together = judged.tally(responses_of(texts, texts[::-1]))
    Judge.shared.cache_clear()
    alone = [judged.tally(responses_of([texts[n]], [texts[-1 - n]])) for n in reversed(range(len(texts)))]
    np.testing.assert_allclose(np.concatenate(alone[::-1]), together, rtol=1e-4, atol=1e-5)
    assert np.isfinite([judged.value(row) for row in together]).all()


def test_judging_is_silent_and_leaves_a_training_run_alone(judged, capfd, recwarn):
    state, verbosity = torch.get_rng_state(), transformers.logging.get_verbosity()
    with torch.autocast("cpu"), torch.inference_mode():
        judged.prepare("cpu")
        under_autocast = value(judged, AWKWARD + TEXTS)
    assert torch.equal(torch.get_rng_state(), state)
    assert transformers.logging.get_verbosity() == verbosity
    assert (*capfd.readouterr(), recwarn.list) == ("", "", [])
    Judge.shared.cache_clear()
    assert value(judged, AWKWARD + TEXTS) == under_autocast


def test_metrics_share_a_judge_that_sees_each_text_once_and_forgets_the_oldest(tiny):
    judge, seen = ClassifierJudge.shared(tiny["classifier"]), []
    judge.model.register_forward_hook(lambda model, inputs, output: seen.append(len(output.logits)))
    share, probability = (Classifier(tiny["classifier"], "tag", "tag", report) for report in ("share", "probability"))
    value(share, TEXTS[:3] * 2)
    before = value(probability, TEXTS)
    assert seen == [3, 1]
    judge.memory_bytes = 600
    assert value(probability, TEXTS) == before
    value(share, TEXTS[2:])
    assert seen == [3, 1]
    value(share, TEXTS)
    assert seen == [3, 1, 2]


def test_a_control_tokens_spelling_is_plain_text(tiny):
    judge = ClassifierJudge.shared(tiny["classifier"])
    assert not set(judge.encode(["a </s> <pad> b"])[0][1:-1]) & set(judge.tokenizer.all_special_ids)


@pytest.mark.parametrize("model", ["classifier", "tagger", "unpadded"])
def test_any_classifier_equals_the_pipeline(tiny, model):
    scores = pipeline_scores(tiny[model], TEXTS)
    for label in LABELS.values():
        probabilities = Classifier(tiny[model], label, "x", "probability").measure(responses_of(TEXTS))
        assert probabilities == pytest.approx([each[label] for each in scores], abs=1e-5)
        chosen = [each[label] > 0.5 if model == "tagger" else max(each, key=each.get) == label for each in scores]
        assert Classifier(tiny[model], label, "x").measure(responses_of(TEXTS)).tolist() == chosen
        acts = DialogueAct("SetQ", per_response=True, model=tiny[model], labels=[label])
        assert value(acts, ["\n".join(TEXTS)]) == sum(chosen)


def test_a_config_builds_a_metric_from_its_class_path(tiny):
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--metrics", type=list[Metric])
    arguments = {
        "Classifier": {"model": tiny["classifier"], "label": "tag", "report": "probability"},
        "DialogueAct": {"act": "PropQ", "model": tiny["classifier"]},
        "Perplexity": {"model": tiny["causal"]},
        "BertScore": {"model": tiny["masked"], "layer": 1, "baseline": 0},
        "SelfBleu": {"references": 2},
    }
    specs = [{"class_path": f"seqknobs.metrics.{k}", "init_args": v | {"name": k}} for k, v in arguments.items()]
    built = parser.instantiate(parser.parse_object({"metrics": specs})).metrics
    assert [each.name for each in built] == list(arguments)
    assert all(math.isfinite(value(each, TEXTS)) for each in built)


def test_a_wrong_judge_is_refused_before_any_work(tiny, tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "custom", "auto_map": {"AutoConfig": "code.Config", "AutoModelForCausalLM": "code.Model"}}'
    )
    (tmp_path / "code.py").write_text("raise SystemExit('ran')")
    wordless = shutil.copytree(tiny["classifier"], tmp_path / "wordless", ignore=shutil.ignore_patterns("tokenizer*"))
    for wrong, message in [
        (Classifier(str(wordless), "tag", "x"), "no tokenizer"),
        (Classifier(tiny["classifier"], "happy", "x"), "no label 'happy'. It has: other, PropQ, tag"),
        (DialogueAct("SetQ", model=tiny["classifier"]), "no label 'SetQ'"),
        (Classifier(tiny["masked"], "tag", "x"), "not a text classifier"),
        (Classifier(str(tmp_path / "absent"), "tag", "x"), "Cannot load the judge"),
        (Perplexity(tiny["masked"]), "not a left-to-right"),
        (Perplexity(str(tmp_path)), "custom code"),
        (BertScore(tiny["masked"]), "Give the `layer`"),
        (BertScore(tiny["masked"], layer=1), "Give a `baseline`"),
        (BertScore(tiny["masked"], layer=3, baseline=0), "not an encoder of 3 layers"),
    ]:
        with pytest.raises(InputError, match=message):
            wrong.prepare("cpu")


def test_empty_responses_do_not_flatter_the_perplexity(tiny):
    perplexity = Perplexity(tiny["causal"])
    assert value(perplexity, ["", "Hi", " "]) == pytest.approx(value(perplexity, ["Hi"]))
    assert value(perplexity, ["", " "]) == transformers.AutoConfig.from_pretrained(tiny["causal"]).vocab_size


def test_sentiment_equals_the_pipeline():
    expected = np.array([scores["POSITIVE"] for scores in pipeline_scores(metric("positive_rate").model, TEXTS)])
    assert value("positive_probability", TEXTS) == pytest.approx(expected.mean(), abs=1e-5)
    assert value("positive_rate", TEXTS) == (expected > 0.5).mean()
    assert [value("positive_rate", [text]) for text in (*TEXTS[:2], "")] == [1, 0, 0]


def test_perplexity_equals_the_models_own_loss_after_bos():
    model = transformers.AutoModelForCausalLM.from_pretrained(metric("ppl").model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(metric("ppl").model)
    each = [tokenizer(tokenizer.bos_token + text, return_tensors="pt").input_ids for text in TEXTS]
    assert each[2].shape == (1, 2)
    with torch.no_grad():
        expected = np.mean([model(ids, labels=ids).loss.exp() for ids in each])
    assert value("ppl", TEXTS) == pytest.approx(expected, rel=1e-3)


def test_bertscore_has_its_transformers_4_values():
    # From bert-score 0.3.13's BERTScorer under transformers 4.57.6: roberta-large, rescaled.
    texts, references, expected = zip(
        ("Do you like jazz?", "Are you a fan of jazz music?", 0.76984),
        ("Otters hold hands while they sleep.", "I read that otters sleep holding paws.", 0.32929),
        ("Wow, that is a lot.", "The stadium seats ninety thousand people.", 0.19949),
        ("Yes", "No, never.", 0.05027),
        ("Café au lait 😀", "I had coffee with milk.", -0.05154),
        ("", "Hello there.", -4.92507),
        strict=True,
    )
    assert metric("bertscore").measure(responses_of(texts, references)) == pytest.approx(expected, abs=1e-4)
