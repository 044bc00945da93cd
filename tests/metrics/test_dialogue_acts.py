import csv
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqknobs.files.shipped import ROOT
from seqknobs.metrics import Responses, metric
from seqknobs.metrics.act_rules import dialogue_act
from seqknobs.metrics.questions import ACTS
from seqknobs.text.sentences import split_response

# Model-written and model-labelled.
SENTENCES = {
    "PropQ": [
        "Do you know what an axolotl eats?",
        "Oh wow, have you ever had a cat or a dog?",
        "When you were young, did you play chess?",
        "You like tennis, right?",
        "I met Ann, who plays bass, do you know her?",
        "did you know that owls can't move their eyes",
        "Is it a sport or something?",
    ],
    "SetQ": [
        "What about you?",
        "Well, who’s your favourite author?",
        "In which year was that?",
        "i mostly read at night how about you?",
        "Not much, you?",
        "What is your favourite book or film?",
    ],
    "ChoiceQ": [
        "Or is it too late?",
        "Do you like cats or dogs?",
        "Which do you prefer, tea or coffee?",
        "Have you ever tried it, or are you afraid?",
    ],
    "Feedback": ["Wow!", "Haha, that's so cool.", "Yeah.", "No way!", "I did not know that.", "How strange.", "I see."],
    None: [
        "",
        "Yes.",
        "Have a good day!",
        "I know a man who keeps bees.",
        "That is why the league moved its final to February.",
        "Wow, I think that the league should move its final to a Saturday.",
        "What he did next made the news.",
        "Great white sharks live for seventy years.",
    ],
}
SWDA_CLASSES = {
    "PropQ": ("qy", "qy^d", "bh", "^g"),
    "SetQ": ("qw", "qw^d"),
    "ChoiceQ": ("qrr",),
    "Feedback": ("ba",),
    "Statement": ("sd", "sv"),
}


@pytest.mark.parametrize(("sentence", "act"), [(text, act) for act, texts in SENTENCES.items() for text in texts])
def test_rules(sentence, act):
    assert dialogue_act(sentence) == act


@given(st.lists(st.sampled_from(["ha", "haha", "oh", "or", "what", "do you", "so", ",", "really", "😀"]), max_size=300))
def test_any_sentence_with_a_question_mark_is_some_kind_of_question(pieces):
    assert dialogue_act(" ".join(pieces) + "?") in ("PropQ", "SetQ", "ChoiceQ")


def test_acts_are_counted_by_response_and_by_sentence():
    texts = ["Wow. Do you ski? Do you skate?", "", "I ski. Where do you live?", "Tea or coffee?"]
    responses = Responses(texts, *[[None] * 4] * 3)
    expected = {"question_rate": 3, "questions_per_response": 4, "propq_per_response": 2}
    expected |= {f"{act}_rate": 1 for act in ("propq", "setq", "choiceq", "feedback")}
    assert {name: 4 * metric(name).value(metric(name).tally(responses)) for name in expected} == expected


def test_accuracy_on_switchboard(real_data):
    """Prints the table of docs/metrics.md. An utterance of several sentences counts for each act that it has."""
    classes = {tag: name for name, tags in SWDA_CLASSES.items() for tag in tags}
    sizes, table = Counter(), defaultdict(Counter)
    with (real_data / "swda" / "swda.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            true = classes.get(row["tag"])
            if row["split"] == "val" and true and row["text"].endswith("?") == true.endswith("Q"):
                sizes[true] += 1
                table[true].update(set(map(dialogue_act, split_response(row["text"]))) - {None} or {"Statement"})
    for true in filter(sizes.get, SWDA_CLASSES):
        shares = (f"{100 * table[true][judged] / sizes[true]:.1f}" for judged in SWDA_CLASSES)
        print("|", true, "|", row := " | ".join([f"{sizes[true]:,}", *shares]), "|")
        assert row in (ROOT / "docs/metrics.md").read_text(encoding="utf-8").replace("**", "")
    for true in ("PropQ", "SetQ", "Feedback"):
        assert table[true][true] >= 0.8 * sizes[true] > 0
    for true in SWDA_CLASSES:
        for other in {*ACTS, "Statement"} - {true}:
            assert table[true][other] <= 0.15 * sizes[true], (true, other)
