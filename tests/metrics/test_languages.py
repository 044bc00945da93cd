"""Metrics on other languages and scripts, through `evaluate`. The sentences are model-written."""

import csv
import json
import unicodedata
from types import SimpleNamespace

import pytest
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu import corpus_bleu
from tokenizers import normalizers, pre_tokenizers

from seqknobs.cli.main import run
from seqknobs.metrics import Responses, metric
from seqknobs.text.sentences import clean_questions, split_sentences

OVERLAP = ("bleu_r", "rouge_1_r", "rouge_l_r", "f1_r")
# For each language: sacreBLEU's tokenizer, then responses with their references.
PAIRS = {
    "vietnamese": ("13a", ("Mẹ bán cá ở chợ mỗi sáng.", "Má bán cà ở chợ mỗi sáng."), ("Tôi đi học", "Tối đi họp")),
    "german": ("13a", ("Die Bären hören an der Tür zu.", "Die Büren hören an der Tür nicht zu."), ("Schön!", "Schon.")),
    "french": ("13a", ("L'été, il pêche près du port.", "L'été, il pèche près du port."), ("À côté", "A coté")),
    "turkish": ("13a", ("Çocuk okula çok erken gitti.", "Çocuk okula çok geç gitti."), ("Göl büyük", "Gül büyük")),
    "russian": ("13a", ("Он купил iPhone и iPad Pro.", "Он вчера купил iPhone и iPad Pro."), ("Да, мой.", "Да, мои.")),
    "greek": ("13a", ("Μου αρέσουν πολύ τα παλιά βιβλία.", "Μου αρέσουν πολύ τα νέα βιβλία."), ("Πότε;", "Ποτέ.")),
    "arabic": ("13a", ("أحب قراءة الكتب القديمة، في المساء.", "أحب قراءة الكتب القديمة في الصباح."), ("نعم", "لا")),
    "hindi": ("13a", ("मुझे पुरानी किताबें बहुत पसंद हैं।", "मुझे नई किताबें बहुत पसंद हैं।"), ("काम करो", "कम करो")),
    "korean": ("13a", ("나는 오래된 책을 정말 좋아한다.", "나는 오래된 책을 좋아한다."), ("2시에 와요", "3시에 와요")),
    "chinese": ("zh", ("他买了 iPhone 和 iPad Pro。", "他昨天买了 iPhone 和 iPad Pro。"), ("我很喜欢书", "我喜欢旧书")),
    "japanese": (
        "char",
        ("私は古い本がとても好きです。", "私は新しい本が好きです。"),
        ("コーヒーを飲む", "コピーを取る"),
    ),
    "thai": ("char", ("ฉันชอบหนังสือเก่ามาก", "ฉันชอบหนังสือใหม่"), ("ข้าวอร่อย", "ข่าวอร่อย")),
}


def evaluate(folder, records, *metrics):
    """Each setting's values, and the page."""
    folder.mkdir(exist_ok=True)
    (folder / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    names = json.dumps(metrics)
    run(["evaluate", f"--responses={folder}/in.jsonl", f"--out={folder}/out", f"--metrics={names}", "--costs=[]"])
    with (folder / "out/metrics.csv").open() as file:
        values = {(row["setting"], row["metric"]): float(row["value"]) for row in csv.DictReader(file)}
    return values, (folder / "out/report.html").read_text(encoding="utf-8")


def scores(folder, pairs, *metrics):
    values, _ = evaluate(folder, [{"response": text, "target": target} for text, target in pairs], *metrics)
    return list(values.values())


def is_punctuation(token):
    return all(unicodedata.category(character)[0] == "P" for character in token)


def berts_words(text):
    text = normalizers.BertNormalizer(strip_accents=False).normalize_str(text)
    return [word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(text) if not is_punctuation(word)]


def letters_with_their_marks(text):
    return "".join(c if unicodedata.category(c) == "Mn" else f" {c}" for c in text if not is_punctuation(c)).split()


@pytest.mark.parametrize("language", PAIRS)
def test_overlap_agrees_with_the_libraries_and_the_report_names_its_tokens(language, tmp_path):
    tokenizer, *pairs = PAIRS[language]
    texts, targets = zip(*pairs, strict=True)
    words = SimpleNamespace(tokenize=letters_with_their_marks if tokenizer == "char" else berts_words)
    rouge = list(map(RougeScorer(["rouge1", "rougeL"], tokenizer=words).score, targets, texts))
    rouge_1, rouge_l = (sum(each[kind].fmeasure for each in rouge) / len(rouge) for kind in ("rouge1", "rougeL"))
    expected = [corpus_bleu(texts, [targets], tokenize=tokenizer).score / 100, rouge_1, rouge_l, rouge_1]
    records = [
        {"setting": form, "response": unicodedata.normalize(form, text), "target": target}
        for form in ("NFC", "NFD")
        for text, target in pairs
    ]
    values, page = evaluate(tmp_path, records, *OVERLAP)
    assert list(values.values()) == pytest.approx(expected * 2)
    assert f"Tokens of BLEU-r: sacreBLEU&#39;s {tokenizer}." in page
    assert "Tokens of ROUGE-1-r, ROUGE-L-r, F1-r: Unicode words" in page


def test_words_that_differ_only_in_their_accented_letters_do_not_match(tmp_path):
    assert scores(tmp_path, [("Mẹ bán cá", "Mã bốn cũ")], "f1_r", "rouge_1_r", "rouge_l_r") == [0, 0, 0]


def test_both_sides_get_the_same_tokens_whichever_script_most_of_their_words_are_in(tmp_path):
    assert scores(tmp_path, [PAIRS["russian"][1]], "bleu_r") == pytest.approx([0.729], abs=5e-4)


def test_case_is_folded(tmp_path):
    pairs = [("GROSSE STRASSE", "große Straße"), ("ΟΔΌΣ", "οδός"), ("İzmir güzel", "izmir GÜZEL")]
    assert scores(tmp_path, pairs, "rouge_l_r") == [1]


def test_english_with_foreign_names_and_emoji_keeps_rouge_scores_values_whatever_another_setting_says(tmp_path):
    text, target = "I like Pokémon 😀 at a café", "Do you know that Pokémon (ポケモン) is naïve? 😀"
    records = [{"setting": name, "response": name, "target": target} for name in (text, "我很喜欢看旧书")]
    values, page = evaluate(tmp_path, records, "rouge_1_r")
    assert values[text, "rouge_1_r"] == pytest.approx(RougeScorer(["rouge1"]).score(target, text)["rouge1"].fmeasure)
    assert "Tokens of ROUGE-1-r: rouge-score&#39;s" in page


def test_settings_with_no_references_share_one_tokenization(tmp_path):
    english = ["the cat sat on the mat.", "the cat sat on a hat."]
    texts = {"english": english, "thai": PAIRS["thai"][1]}
    records = [{"setting": name, "response": text} for name in texts for text in texts[name]]
    values, page = evaluate(tmp_path, records, "self_bleu")
    expected = corpus_bleu(english, [english[::-1]], tokenize="char").score / 100
    assert values["english", "self_bleu"] == pytest.approx(expected)
    assert "sacreBLEU&#39;s char" in page


def test_a_response_is_not_unique_for_the_way_its_accents_are_stored(tmp_path):
    pairs = [(unicodedata.normalize(form, "Cá ở chợ"), None) for form in ("NFC", "NFD")]
    assert scores(tmp_path, pairs, "unique_rate", "length") == [0.5, 3]


QUESTIONS = {
    "Do you like cats?😊": 1,
    "„Magst du Katzen?“": 1,
    "„Magst du Katzen?“ Ich schon. »Und Hunde?«": 2,
    "« Tu aimes les chats ? » Oui.": 1,
    "Cats?👨‍👩‍👧 I do. Dogs?:D": 2,
    "**Do you like cats?** I do.": 1,
    "你喜欢猫吗?我喜欢。": 1,
    "「猫が好き？」と聞いた。": 1,
    "Любишь кошек?Я люблю.": 1,
    "Σου αρέσουν οι γάτες; Ναι.": 1,
    "Ինչպե՞ս ես։ Լավ եմ։": 1,
    "هل تحب القطط؟\u200f": 1,
    "Cats❓ Really⁉️": 2,
    "Really???": 1,
    "See example.com/?q=cats or example.com/a?B=1 now.": 0,
    "Use π; it is exact 😊": 0,
}


def test_a_question_is_found_whatever_follows_its_mark(tmp_path):
    records = [{"setting": text, "response": text} for text in QUESTIONS]
    values, _ = evaluate(tmp_path, records, "questions_per_response")
    assert list(values.values()) == list(QUESTIONS.values())


def test_dialogue_acts_see_those_questions_too():
    texts = ["Is it far?😊 I like it."]
    assert metric("propq_rate").measure(Responses(texts, [None], [None], [None])).tolist() == [True]


def test_sentences_for_corpora_and_knowledge_and_the_questions_for_codes_stay_as_they_were():
    assert split_sentences("Cats?😊 I do. „Du?“ Ja.") == ["Cats?😊 I do.", "„Du?“ Ja."]
    assert clean_questions('Do you?\\\nHe said "why?" So? Cats?😊') == ['He said "why?"', "So?", "Cats?😊"]
