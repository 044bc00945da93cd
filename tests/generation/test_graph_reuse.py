"""What makes decoding fast on a GPU, as counts under emulated graphs, and what happens when a part of it fails."""

import random
from dataclasses import replace
from functools import cache

import pytest
import torch

from seqknobs import Code, Decoding, Knobs, Steerer
from seqknobs.generation import batch_sizes, decoding_loop, graph_cache, graphs, sampling
from seqknobs.generation.sampling import Sampler
from seqknobs.model.families import FAMILIES
from seqknobs.randomness import fold
from tests.graphs import Operations, emulate
from tests.tiny import WORDS, documents

STEERED = Knobs(bias={"title": 5}, code=Code(["do you", "a fox"], bias=5))
SHORT = Decoding(max_new_tokens=8, min_new_tokens=7)


@pytest.fixture
def load(tiny):
    return lambda family="bart", layers=1: Steerer.load(tiny(family, layers=layers), device="cpu")


def mixed_batches(count):
    """One to twelve contexts of up to 100 words, each batch with its own knobs, decoding and seed."""
    generator = random.Random(0)
    for seed in range(count):
        texts = [
            " ".join(generator.choices(WORDS, k=generator.randint(1, 100))) for _ in range(generator.randint(1, 12))
        ]
        code = generator.choice([None, Code(generator.sample(WORDS, 3), bias=generator.uniform(1, 9), steps=2)])
        knobs = Knobs(bias={"source": {0: 1, 3: generator.uniform(0, 9)}}, code=code)
        decoding = Decoding(generator.uniform(0.5, 0.99), generator.uniform(0.5, 2), generator.randint(2, 3))
        yield [{"source": text} for text in texts], knobs, decoding, seed


def test_a_thousand_mixed_batches_record_a_few_graphs(load, monkeypatch):
    batches, eager = list(mixed_batches(1000)), load("t5")
    emulate(monkeypatch)
    steerer, record, recorded = load("t5"), graphs.record, []
    monkeypatch.setattr(graphs, "record", lambda step, pool: recorded.append(record(step)) or recorded[-1])
    for number, batch in enumerate(batches):
        responses = steerer.generate(*batch)
        assert number % 20 or responses == eager.generate(*batch)
    assert 1 < len(recorded) <= 4


@pytest.mark.parametrize(("options", "most"), [({}, 285), ({"temperature": 0}, 205), ({"num_beams": 4}, 350)])
def test_a_step_is_one_graph_of_few_operations_and_the_host_seldom_reads(load, monkeypatch, options, most):
    replays = emulate(monkeypatch)
    steerer, reads = load(layers=6), {}
    for tokens in (8, 8, 16):
        replays.clear()
        with Operations() as operations:
            steerer.generate(documents(2), STEERED, Decoding(max_new_tokens=tokens, min_new_tokens=tokens, **options))
        reads[tokens] = operations.reads
    assert len(replays) == 15 and len(set(replays)) == 2  # BOS is forced, and the first step reads two tokens.
    assert reads[16] - reads[8] == 2
    assert len(replays[-1].calls) <= most


@pytest.mark.parametrize("beams", [1, 2])
def test_ended_rows_are_dropped_by_halves(load, monkeypatch, beams):
    trials, decoding = [(STEERED, 0), (Knobs(), 0), (Knobs(), 1)], Decoding(temperature=1.5, num_beams=beams)
    expected = load().run(documents(14), trials, decoding)
    emulate(monkeypatch)
    monkeypatch.setattr(decoding_loop, "_FEWEST_ROWS_AFTER_A_DROP", 6)
    steerer, keep, kept = load(), decoding_loop.Search.keep, []
    monkeypatch.setattr(decoding_loop.Search, "keep", lambda s, rows, n: (kept.append(len(rows)), keep(s, rows, n)))
    assert [outcome.ids for outcome in steerer.run(documents(14), trials, decoding)] == [o.ids for o in expected]
    assert kept and set(kept) <= {24, 12, 6, 3}


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(("flat_rows", "missed"), [(0, False), (8, False), (9, True)])
def test_a_draw_with_no_host_read_is_the_same_draw_or_says_that_it_missed(beams, flat_rows, missed):
    scores = 6 * torch.randn(40, 2000, generator=torch.Generator().manual_seed(0))
    scores[:flat_rows] /= 20
    keys, decoding, live = fold(torch.arange(40), 0), Decoding(num_beams=beams), torch.ones(40, dtype=torch.bool)
    expected, sampler = Sampler(decoding, keys.device)(scores.clone(), keys, live), Sampler(decoding, keys.device, 0.1)
    with Operations() as operations:
        found = sampler(scores, keys, live)
    drawn = expected.scores.isfinite()
    assert (operations.reads, bool(sampler.missed)) == (0, missed)
    assert found.tokens[drawn].equal(expected.tokens[drawn]) != missed


def test_a_batch_whose_nuclei_were_too_wide_is_decoded_again(load, monkeypatch):
    arguments = documents(20), STEERED, replace(SHORT, temperature=5)
    expected = load().generate(*arguments)
    emulate(monkeypatch)
    monkeypatch.setattr(sampling, "_CANDIDATES_IN_A_GRAPH", 4)
    assert load().generate(*arguments) == expected


@pytest.mark.parametrize(("family", "beams"), [("bart", 1), ("t5", 2)])
def test_only_a_long_job_compiles_and_the_whole_step_is_one_graph(load, monkeypatch, family, beams):
    decoding, compiled = replace(SHORT, num_beams=beams, no_repeat_ngram_size=2), []
    expected = load(family).generate(documents(3), STEERED, decoding)
    emulate(monkeypatch)
    monkeypatch.setattr(graphs, "record", lambda step, pool: step)
    monkeypatch.setattr(graph_cache, "COMPILE_FROM_STEPS", 10)
    options = {"fullgraph": True, "backend": lambda graph, inputs: compiled.append(graph) or graph}
    monkeypatch.setattr(graph_cache, "_compiled", cache(lambda step: graphs.compiled(step, **options)))
    steerer, counts = load(family), []
    for _ in range(4):
        assert steerer.generate(documents(3), STEERED, decoding) == expected
        counts.append(len(compiled))
    torch.compiler.reset()
    assert counts == [0, 0, 1, 1]


@pytest.mark.parametrize("broken", ["Recording", "Compiling"])
def test_after_a_failure_the_run_goes_on_with_one_warning(load, monkeypatch, caplog, broken):
    def half_a_step(search):
        search.length.add_(1)
        raise RuntimeError("no kernel image")

    expected, replays = load().generate(documents(5), STEERED, SHORT), emulate(monkeypatch)
    if broken == "Recording":
        monkeypatch.setattr(graphs, "record", lambda step, pool: half_a_step(*step.args))
    else:
        monkeypatch.setattr(graph_cache, "COMPILE_FROM_STEPS", 0)
        monkeypatch.setattr(graph_cache, "_compiled", lambda step: half_a_step)
    for _ in range(2):
        assert load().generate(documents(5), STEERED, SHORT, batch_size=2) == expected
    (warning,) = [message for message in caplog.messages if "failed" in message]
    assert warning.startswith(broken) and "no kernel image" in warning
    assert bool(replays) == (broken == "Compiling")


def sizes_tried(steerer, monkeypatch, room):
    encode, sizes = steerer.encode, []

    def limited(batch):
        sizes.append(len(batch))
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return encode(batch)

    monkeypatch.setattr(steerer, "encode", limited)
    return sizes


def test_running_out_of_memory_halves_the_batch(load, monkeypatch):
    steerer = load()
    expected, sizes = steerer.generate(documents(13), STEERED, SHORT), sizes_tried(steerer, monkeypatch, room=4)
    assert steerer.generate(documents(13), STEERED, SHORT) == expected
    assert sizes == [13, 6, 3, 3, 3, 3, 1]
    sizes_tried(steerer, monkeypatch, room=0)
    with pytest.raises(torch.OutOfMemoryError):
        steerer.generate(documents(3))


def test_the_batch_fits_the_free_memory(load, monkeypatch):
    first_sizes = []
    for memory in (500_000, 2_000_000):
        monkeypatch.setattr(batch_sizes, "usable_memory", lambda device, memory=memory: memory)
        sizes = sizes_tried(steerer := load(), monkeypatch, room=99)
        steerer.generate(documents(40), STEERED, SHORT)
        first_sizes.append(sizes[0])
    assert first_sizes[1] == 4 * first_sizes[0] < 40


def test_a_narrow_model_gets_a_larger_batch_on_a_gpu():
    mini, base = (FAMILIES["bart"].architecture(FAMILIES["bart"].config({"d_model": width})) for width in (64, 768))
    assert [batch_sizes.busy_batch(model, torch.device("cuda"), 183, rows=4) for model in (mini, base)] == [8192, 2048]
