import math
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jsonargparse import ArgumentParser
from scipy import stats

from seqknobs.cli.noise import show_noise
from seqknobs.datamodules import objectives
from seqknobs.datamodules.noise import ABSENT, Blocks, Spans, choose_spans
from seqknobs.datamodules.objectives import (
    OBJECTIVES,
    Controls,
    FullInfilling,
    MaskedLanguageModel,
    Mixture,
    Objective,
    SentinelInfilling,
    objective,
)
from seqknobs.errors import InputError
from seqknobs.text.vocabulary import Vocabulary

BOS, PAD, EOS, MASK = 0, 1, 2, 4
# Texts count up from FIRST, so a token tells where it came from, and no random token looks like one of them.
FIRST = 1000
CONTROLS = Controls(PAD, (BOS,), (EOS,), EOS, MASK, sentinels=range(100, 228), text=range(5, 100))
MASKING = [name for name in OBJECTIVES if name != "ps"]


def blocks_of(rows, width=254):
    """A block for each list of sentence lengths."""
    ids, sentences = torch.full((2, len(rows), width), ABSENT)
    for row, lengths in enumerate(rows):
        ids[row, : sum(lengths)] = FIRST + torch.arange(sum(lengths))
        sentences[row, : sum(lengths)] = torch.tensor([n for n, length in enumerate(lengths) for _ in range(length)])
    return Blocks(ids, sentences)


def copies(lengths, batch, width=254):
    return Blocks(*(part.repeat(batch, 1) for part in blocks_of([lengths], width)))


def noise(spec, blocks, seed=0, controls=CONTROLS):
    return objective(spec)(blocks, controls, torch.Generator().manual_seed(seed))


def pairs(noised):
    """Each example's input and labels, between BOS and EOS."""
    for ids, mask, labels in zip(noised.input_ids, noised.input_mask, noised.labels.tolist(), strict=True):
        source = ids[mask].tolist()
        assert (source[0], source[-1], labels[0]) == (BOS, EOS, BOS)
        assert set(labels[labels.index(EOS) + 1 :]) <= {-100}
        yield source[1:-1], labels[1 : labels.index(EOS)]


def fill_sentinels(source, target, sentinels):
    spans = {}
    for token in target[:-1]:
        if token in sentinels:
            span = spans[token] = []
        else:
            span.append(token)
    assert list(spans) == [token for token in source if token in sentinels] == list(sentinels[: len(spans)])
    assert all(spans.values())
    return [piece for token in source for piece in spans.get(token, [token])]


TEXT = "I like The Simpsons. It was released in 1989."


@pytest.mark.parametrize(
    ("name", "spans", "source", "target"),
    [
        ("mlm_ps", [(0, 3), (8, 10)], "[M] in 1989. I like [postcards].", TEXT),
        ("mlm", [(2, 4), (5, 8)], "I like [postcards]. [M] in 1989.", TEXT),
        ("ps", [], "It was released in 1989. I like The Simpsons.", TEXT),
        (
            "si_pr_ms",
            [(2, 4), (5, 8)],
            "I like [M] [M]. [M] [M] [M] in 1989.",
            "[P] [P] The Simpsons [P] It was released [P] [P] [P]",
        ),
        ("si_pr_t5", [(2, 4), (5, 8)], "I like [M1]. [M2] in 1989.", "[M1] The Simpsons [M2] It was released [M]"),
        ("si_fr", [(2, 4), (5, 8)], "I like [M]. [M] in 1989.", TEXT),
    ],
)
def test_table_3(monkeypatch, name, spans, source, target):
    masked, first = torch.zeros(2, 1, 11, dtype=torch.bool)
    for start, end in spans:
        masked[0, start:end] = first[0, start] = True
    monkeypatch.setattr(objectives, "choose_spans", lambda *_: Spans(masked, first))
    uniform = torch.full((1, 7, 11), 0.5)
    uniform[0, [0, 6], 0] = 0.9  # the first sentence goes last
    uniform[0, 4, 6 if name == "mlm_ps" else 2] = 0  # this mask becomes a random token
    noised = OBJECTIVES[name](blocks_of([[5, 6]], 11), replace(CONTROLS, text=range(5, 6)), uniform)

    spelling = dict(enumerate(TEXT.replace(".", " .").split(), FIRST))
    spelling |= {MASK: "[M]", -100: "[P]", 100: "[M1]", 101: "[M2]", 5: "[postcards]"}
    assert [" ".join(map(spelling.get, ids)).replace(" .", ".") for ids in next(pairs(noised))] == [source, target]


@pytest.mark.parametrize("length", [8, 32, 256])
@pytest.mark.parametrize("name", MASKING)
def test_masked_share(name, length):
    noised = noise(name, copies([length // 4] * 4, 400, width=length))
    shares = 1 - (noised.input_ids >= FIRST).sum(1) / length
    assert shares.mean().item() == pytest.approx(0.3, abs=0.01)
    assert (shares - 0.3).abs().max() < 1 / length


def reference_span_lengths(random, length, merge):
    """The specification, one example at a time."""
    budget, lengths = int(0.3 * length + random.random()), []
    while sum(lengths) < budget:
        if drawn := random.poisson(3):
            lengths.append(min(drawn, budget - sum(lengths)))
    pieces = random.permutation(lengths + [0] * (length - budget)).tolist()
    return [sum(run) for is_span, run in groupby(pieces, bool) if is_span] if merge else lengths


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("length", [8, 32, 256])
def test_span_lengths_match_a_plain_sampler(length, merge):
    uniform = torch.rand(1500, 3, length, generator=torch.Generator().manual_seed(1))
    spans = choose_spans(torch.ones(1500, length, dtype=torch.bool), 0.3, 3.0, uniform)
    masked, first = spans.merged() if merge else spans
    ours = Counter(first.flatten().cumsum(0)[masked.flatten()].bincount()[1:].clamp(max=8).tolist())
    random = np.random.default_rng(1)
    theirs = Counter(min(n, 8) for _ in range(1500) for n in reference_span_lengths(random, length, merge))
    assert ours.keys() == theirs.keys()
    assert stats.chi2_contingency([[counts[n] for n in ours] for counts in (ours, theirs)]).pvalue > 0.001


def test_both_halves_of_a_text_are_masked_alike():
    masked = noise("si_pr_ms", copies([32], 4000, width=64)).input_ids[:, 1:33] == MASK
    assert abs(masked[:, :16].float().mean() - masked[:, 16:].float().mean()) < 0.015


def test_bart_noise_has_random_tokens_and_spans_of_length_zero():
    blocks, uniform = copies([254], 600), torch.rand(600, 6, 254, generator=torch.Generator().manual_seed(0))
    ids = OBJECTIVES["mlm"](blocks, CONTROLS, uniform).input_ids
    random_ids = ids[(ids > MASK) & (ids < FIRST)]
    masks = len(random_ids) + (ids == MASK).sum().item()
    assert len(random_ids) / masks == pytest.approx(0.1, abs=0.01)
    assert set(random_ids.tolist()) == set(CONTROLS.text)
    spans = OBJECTIVES["mlm"].spans(blocks.ids, uniform).first.sum().item()
    assert 1 - spans / masks == pytest.approx(stats.poisson.pmf(0, 3), abs=0.007)


@pytest.mark.parametrize("spec", ["ps", MaskedLanguageModel(ratio=1e-9, permute=True)])
def test_every_order_of_whole_sentences_is_as_likely(spec):
    orders = Counter(tuple(n - FIRST for n in ids) for ids, _ in pairs(noise(spec, copies([2, 1, 3], 900, width=8))))
    a, b, c = (0, 1), (2,), (3, 4, 5)
    assert orders.keys() == {a + b + c, a + c + b, b + a + c, b + c + a, c + a + b, c + b + a}
    assert stats.chisquare(list(orders.values())).pvalue > 0.001


@given(
    rows=st.lists(st.lists(st.integers(1, 9), max_size=6), min_size=1, max_size=4),
    spare=st.integers(0, 3),
    ratio=st.sampled_from([0.05, 0.3, 0.6, 0.99]),
    mean_span=st.sampled_from([0.2, 1.0, 3.0, 20.0]),
    seed=st.integers(0, 999),
)
def test_no_text_is_lost_at_any_length_or_rate(rows, spare, ratio, mean_span, seed):
    rows = [*rows, [], [1], [2], [1, 1]]
    blocks = blocks_of(rows, max(map(sum, rows)) + spare)
    for name in MASKING:
        noised = noise(replace(OBJECTIVES[name], ratio=ratio, mean_span=mean_span), blocks, seed)
        assert {part.shape for part in noised} == {(len(rows), blocks.ids.shape[1] + 2)}
        for lengths, (source, target) in zip(rows, pairs(noised), strict=True):
            text = list(range(FIRST, FIRST + sum(lengths)))
            kept = [token for token in source if token >= FIRST]
            if name == "si_pr_t5":
                assert target[-1] == MASK
                assert fill_sentinels(source, target, CONTROLS.sentinels) == text
                continue
            assert abs(len(text) - len(kept) - ratio * len(text)) < 1
            if name == "si_pr_ms":
                assert [label if token == MASK else token for token, label in zip(source, target, strict=True)] == text
                assert target.count(-100) == len(kept)
                continue
            assert target == text
            if name == "si_fr":
                assert source == [token for token, _ in groupby(n if n in kept else MASK for n in text)]
            else:
                assert (sorted(kept) if name == "mlm_ps" else kept) == sorted(set(kept))


@given(rows=st.lists(st.lists(st.integers(1, 9), max_size=6), max_size=4), seed=st.integers(0, 999))
def test_permutation_keeps_each_sentence_whole_at_any_length(rows, seed):
    rows = [*rows, [], [1], [2], [1, 1]]
    for lengths, (source, target) in zip(rows, pairs(noise("ps", blocks_of(rows, 54), seed)), strict=True):
        assert sorted(source) == target == list(range(FIRST, FIRST + sum(lengths)))
        openers = {FIRST + sum(lengths[:n]) for n in range(len(lengths))}
        assert all(token in openers or token == before + 1 for before, token in pairwise([0, *source]))


def test_spans_beyond_the_last_sentinel_stay_in_the_input():
    controls = replace(CONTROLS, sentinels=range(100, 105))
    examples = list(pairs(noise(SentinelInfilling(), copies([40], 200, width=40), controls=controls)))
    assert all(fill_sentinels(*pair, controls.sentinels) == list(range(FIRST, FIRST + 40)) for pair in examples)
    assert min(sum(n >= FIRST for n in target) for _, target in examples) < 0.3 * 40


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_decoder_sees_only_earlier_labels(name):
    labels = (noised := noise(name, copies([9, 9], 4, width=20), controls=replace(CONTROLS, decoder_start=7))).labels
    assert noised.decoder_input_ids.tolist() == [[7] + [PAD if n < 0 else n for n in r[:-1]] for r in labels.tolist()]
    assert torch.equal(noised.input_mask, noised.input_ids != PAD)


@pytest.mark.parametrize("spec", [*OBJECTIVES, {"si_fr": 1, "mlm_ps": 1}])
def test_noise_depends_only_on_an_examples_own_draws(spec):
    blocks, chosen = copies([10] * 5, 6), objective(spec)
    uniform = torch.rand(6, chosen.draws, 254, generator=torch.Generator().manual_seed(3))
    together = chosen(blocks, CONTROLS, uniform)
    alone = chosen(Blocks(blocks.ids[4:], blocks.sentences[4:]), CONTROLS, uniform[4:])
    assert all(torch.equal(whole[4:], part) for whole, part in zip(together, alone, strict=True))
    assert all(map(torch.equal, together, noise(spec, blocks, seed=3)))
    assert not torch.equal(together.input_ids, noise(spec, blocks, seed=4).input_ids)


@pytest.mark.parametrize("draw", [0.0, 1 - 2**-24])
def test_extreme_draws_give_valid_ids(draw):
    for chosen in OBJECTIVES.values():
        for source, _ in pairs(chosen(blocks_of([[254], []]), CONTROLS, torch.full((2, 7, 254), draw))):
            assert set(source) <= {MASK, *CONTROLS.text, *CONTROLS.sentinels, *range(FIRST, FIRST + 254)}


def test_no_value_is_read_on_the_host():
    # Meta tensors have no values: a sync or a data-dependent shape raises, as it would break a CUDA graph.
    everything = objective(dict.fromkeys(OBJECTIVES, 1))
    blocks = Blocks(*(part.to("meta") for part in copies([9], 3)))
    noised = everything(blocks, CONTROLS, torch.empty(3, everything.draws, 254, device="meta"))
    assert {(part.shape, part.device.type) for part in noised} == {((3, 256), "meta")}


@pytest.mark.parametrize(("full", "partial"), [(1, 3), (0.5, 0.5), (3, 1), (0, 1), (1, 0)])
def test_a_mixture_chooses_for_each_example(full, partial):
    examples = list(pairs(noise({"si_fr": full, "si_pr_t5": partial}, copies([20], 2000, width=20))))
    text = list(range(FIRST, FIRST + 20))
    assert np.mean([target == text for _, target in examples]) == pytest.approx(full / (full + partial), abs=0.03)
    assert all((MASK in source) == (target == text) for source, target in examples)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: objective("bert"), "'bert'.*si_fr"),
        (lambda: objective(["mlm"]), "Unknown"),
        (lambda: objective({"mlm": 1, "bert": 1}), "'bert'"),
        (lambda: objective({}), "needs objectives"),
        (lambda: Mixture((FullInfilling(),), (1, 2)), "a weight for each"),
        *[(lambda w=w: objective({"mlm": w}), "weights") for w in (0, -1, math.nan, math.inf, "1:3", None)],
        *[(lambda r=r: FullInfilling(ratio=r), "ratio") for r in (0, 1, 30, -0.1, math.nan)],
        (lambda: MaskedLanguageModel(mean_span=0), "mean_span"),
        (lambda: MaskedLanguageModel(random_share=10), "random_share"),
    ],
)
def test_bad_settings_are_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@dataclass(frozen=True)
class Deletion(Objective):
    ratio: float = 0.15

    def corrupt(self, blocks, controls, uniform):
        return blocks.ids.masked_fill(uniform[:, 0] < self.ratio, ABSENT), blocks.ids


def test_a_new_objective_is_built_from_a_config():
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--objective", type=Objective | dict[str, float] | str)
    parts = [{"class_path": f"{__name__}.Deletion", "init_args": {"ratio": 0.5}}, {"class_path": "FullInfilling"}]
    spec = {"class_path": "seqknobs.datamodules.objectives.Mixture", "init_args": {"parts": parts, "weights": [1, 0]}}
    built = parser.instantiate(parser.parse_object({"objective": spec})).objective
    assert built == Mixture((Deletion(0.5), FullInfilling()), (1, 0))
    lengths = [len(source) for source, _ in pairs(noise(built, copies([100], 50)))]
    assert np.mean(lengths) == pytest.approx(50, abs=3)


def test_controls_of_a_trained_vocabulary():
    vocabulary = Vocabulary.train([TEXT], 270, sentinels=9)
    controls = Controls.of(vocabulary, decoder_start=2)
    assert controls == Controls(PAD, (BOS,), (EOS,), 2, MASK, sentinels=range(270, 279), text=range(5, 270))
    with pytest.raises(InputError, match=r"has 9\. Use shorter blocks"):
        OBJECTIVES["si_pr_t5"].check(controls, 256)


def public_vocabulary(name, **roles):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(path := try_to_load_from_cache(name, "tokenizer.json"), str):
        pytest.skip(f"{name} is not in the Hugging Face cache")
    return Vocabulary(Path(path).read_text(encoding="utf-8"), {"pad_token": "<pad>", "eos_token": "</s>", **roles})


def test_barts_vocabulary_suits_all_but_sentinels():
    controls = Controls.of(public_vocabulary("facebook/bart-base", mask_token="<mask>"), decoder_start=2)
    assert controls == Controls(PAD, (BOS,), (EOS,), 2, 50264, sentinels=range(0), text=range(4, 50264))
    objective({name: 1 for name in OBJECTIVES if name != "si_pr_t5"}).check(controls, 256)
    with pytest.raises(InputError, match=r"sentinels.*has 0"):
        objective({"si_fr": 1, "si_pr_t5": 1}).check(controls, 256)


def test_t5s_vocabulary_gives_t5s_own_format():
    controls = Controls.of(public_vocabulary("google-t5/t5-small"), decoder_start=0)
    assert controls == Controls(0, (), (1,), 0, None, sentinels=range(32099, 31999, -1), text=range(3, 32000))
    noised = noise("si_pr_t5", copies([511], 1, width=511), controls=controls)
    source, target = noised.input_ids[noised.input_mask].tolist(), noised.labels[noised.labels >= 0].tolist()
    assert target[-2:] == [min(n for n in source if n in controls.sentinels) - 1, 1]
    assert fill_sentinels(source, target[:-1], controls.sentinels) == [*range(FIRST, FIRST + 511), 1]
    for name in ("mlm_ps", "mlm", "si_fr", "si_pr_ms"):
        with pytest.raises(InputError, match="needs a mask token"):
            OBJECTIVES[name].check(controls, 256)


def test_the_command_prints_inputs_and_targets(capsys):
    text = "Don't run, Zoë! We can walk to the well-known shop. Is it far?"
    show_noise(text, seed=1)
    lines = capsys.readouterr().out.splitlines()
    rows = {a.split()[0]: (a[18:], b[18:]) for a, b in zip(lines[::2], lines[1::2], strict=True)}
    assert list(rows) == list(OBJECTIVES)
    assert {rows[name][1] for name in ("mlm_ps", "mlm", "ps", "si_fr")} == {text}
    assert sorted(rows["ps"][0].split()) == sorted(text.split())
    assert rows["si_pr_ms"][0].count("[M]") + rows["si_pr_ms"][1].count("[P]") == 17
    assert rows["si_pr_t5"][1].startswith("[M1] ") and rows["si_pr_t5"][1].endswith(" [M]")
    with pytest.raises(InputError, match="at least one word"):
        show_noise(" ")
