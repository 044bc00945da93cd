"""The dialogue act of an English sentence, from the syntax of questions and the phrases of feedback.

The acts are those of ISO 24617-2 that Hazarika et al. count: a yes-no question (PropQ), a wh-question (SetQ), a
question between alternatives (ChoiceQ), and a short reaction to what the other speaker said (Feedback).
"""

import re
from functools import lru_cache
from typing import Literal

from seqknobs.text.sentences import is_question

Act = Literal["PropQ", "SetQ", "ChoiceQ", "Feedback"]


def _any(phrases: str) -> str:
    """A pattern for any of these, which are separated by white space. `_` is a space within one."""
    return rf"(?:{'|'.join(phrases.split()).replace('_', ' ')})\b"


_HESITATION = re.compile(r"\b(?:uh(?!-)|um|er|erm)\b,?")
_STUTTER = re.compile(r"\b([\w']+(?: [\w']+){0,2}),? (?=\1\b)")
_MARKER = _any("and but so well now then also anyways? by_the_way btw hey hi hello i_mean actually yes")
_BACKCHANNEL = _any(r"o+h+ a+h+ aw+ hm+ huh-uh huh uh-huh mhm yeah? yep yup ya ok okay right all_right alright really")
_EXCLAMATION = _any(r"""
    wo+w+ whoa+ woah+ gosh golly gee [gj]eez jeeze? goodness heavens yikes ugh ouch w?h?oops [wp]hew yuck omg lol lmao
    a?(?:ha)+h? he(?:he)+ dang damn darn uh-oh congratulations congrats good_grief holy_\w+ my_(?:gosh|golly|god)
    my_(?:goodness|word|lord) for_\w+'s_sakes? (?:boy|man|god|lord|dear|my|shoot)(?=,|$|_that|_i\b)
""")
_REACTING = rf"{_BACKCHANNEL}(?! now| after| before)|{_EXCLAMATION}"
_OPENING = rf"(?:(?:{_MARKER}|you know,|no\b(?! way| kidding| doubt| wonder)|{_REACTING})[, ]*)*+"

_AUXILIARY = _any(r"(?:do|does|did|is|are|was|were|have|has|had|would|should|could)(?:n'?t)? am can can'?t will won'?t")
_PRONOUN = _any("i you u your he she it we they that this there")
_WH = _any(r"what(?:'?s)? who whom whose which where whereabouts when why how")
_PREPOSITION = _any("in on at to from for with of by about since like")
_INVERTED = rf"{_AUXILIARY} {_PRONOUN}"
# Before a subject and a comma, the word opens a subordinate clause: "when you were young, did you ...".
_WH_CLAUSE = re.compile(
    rf"(?:^|, ){_OPENING}(?:{_PREPOSITION} )?{_WH}(?! (?:i|you|he|she|we|they)\b.*,)(?<!, which)(?<!, who)"
)
_WH_INSIDE = re.compile(rf"\b{_WH}(?:(?: \w+){{0,3}} {_INVERTED}| about\b|(?:'s| is| are) your\b|$)")
_ASKED_BACK = re.compile(r"(?:^|, )(?:and )?(?:you|yourself)$")
_YES_NO_OPENING = re.compile(_AUXILIARY)
_SECOND_QUESTION = re.compile(rf"^or\b|\bor,? {_INVERTED}")
_ALTERNATIVE = re.compile(rf"\bor (?!{_any('anything something anywhere whatever what so not no any more less two')})")
_CHOOSING = re.compile(rf"\b{_any('prefer rather better which more_of more_into')}")
_NOT_CHOOSING = re.compile(rf"\b{_any('ever any know heard')}")
_UNMARKED_QUESTION = re.compile(rf"(?:{_WH} )?{_AUXILIARY} (?:you|u)\b|(?:what|how) about you|what(?:'s| is) your\b")

_VERDICT = _any(r"""
    good great nice neat cool awesome amazing wonderful interesting fascinating fantastic terrific excellent super
    incredible unbelievable impressive beautiful lovely cute sweet funny hilarious fun exciting crazy insane wild nuts
    weird strange odd bizarre sad awful terrible horrible scary ridiculous true correct fine perfect brilliant clever
    surprising shocking tough rough bad shame pity fair
""")
_DEGREE = _any("very so really real pretty quite too just most not kind_of kinda totally absolutely truly how what an?")
_BELIEF = _any("bet imagine see know understand agree believe guess hear_you")
_REACTIONS = [
    rf"(?:{_DEGREE} )*{_VERDICT}(?: {_any('idea point one deal fact question stuff thing indeed')})?(?:,|$)",
    rf"(?:how|what an?) (?:{_DEGREE} )*{_VERDICT}|what an? \w+$|good for\b|how about that",
    _any("exactly absolutely definitely indeed agreed naturally certainly sure of_course for_sure") + "(?:,|$)",
    _any("no_way no_kidding no_doubt no_wonder you_bet lucky_you there_you_go"),
    _any("makes_sense me_too same_here i'll_be_darned"),
    r"you(?:'re| are|'ve got to be| must be) (?:\w+ )?(?:kidding|joking|right)\b",
    rf"i(?:'ll|'d| can| can'?t| would| do)? (?:\w+ly )?{_BELIEF}(?: {_any('it that so right')})?(?:,|$)",
    r"i(?:'ll)? (?:bet|am sure) \w+ \w+$|i'm sure(?: \w+){0,2}$|i (?:know|see) what you\b",
    r"(?:i )?(?:did not|didn'?t|never) (?:know|knew|realize) (?:about )?(?:that|this)(?: either)?(?:,|$)",
    r"i had no idea(?:,|$)|i agree with (?:you|that)\b",
    r"i (?:do not|don'?t) blame you",
]
_REACTION = re.compile("|".join(_REACTIONS))
_ABOUT_THAT = re.compile(
    r"(?:i think |i bet )?(?:that(?:'s|s|'d|'ll| is| was| would| will| must| sure| really| does| makes| seems)"
    rf"|(?:that |it )?sounds?)\b(?! {_any('why what how where when because')})"
)
_ABOUT_IT = re.compile(rf"(?:it|this)(?:'s|'d be| is| would be| must be) (?:{_DEGREE} )*{_VERDICT}$")
_JUDGING = re.compile(rf"\b{_VERDICT}|\ba lot\b")
_SHORT, _MEDIUM = 5, 9  # In words. The longer a sentence, the clearer a reaction it must be to count as feedback.


@lru_cache(2**16)
def dialogue_act(sentence: str) -> Act | None:
    """None is any other act, such as a statement or a greeting."""
    text = re.sub(r"[.!?;:…]+| -+ ", ",", sentence.lower().replace("’", "'"))
    text = " ".join(re.findall(r"\w[\w'-]*,?", _HESITATION.sub("", text.replace(" ,", ",")))).rstrip(",")
    text = _STUTTER.sub("", text)
    rest = re.sub(f"^{_OPENING}", "", text)
    opening = text.removesuffix(rest)
    if is_question(sentence) or _UNMARKED_QUESTION.match(rest):
        return _question_act(rest)
    return "Feedback" if _is_feedback(opening, rest) else None


def _question_act(text: str) -> Act:
    alternatives = _ALTERNATIVE.search(text)
    if _SECOND_QUESTION.search(text) or (alternatives and _CHOOSING.search(text)):
        return "ChoiceQ"
    yes_no = _YES_NO_OPENING.match(text)
    if _WH_CLAUSE.search(text) or _ASKED_BACK.search(text) or (not yes_no and _WH_INSIDE.search(text)):
        return "SetQ"
    # "Do you like cats or dogs?" offers a choice, but "Have you ever had a cat or a dog?" takes a yes or a no.
    return "ChoiceQ" if alternatives and not _NOT_CHOOSING.search(text) else "PropQ"


def _is_feedback(opening: str, rest: str) -> bool:
    if not rest:
        return bool(re.search(rf"\b(?:{_REACTING})", opening))
    length, exclaimed = len(rest.split()), re.search(rf"\b{_EXCLAMATION}", opening)
    if length <= _SHORT and (exclaimed or _ABOUT_THAT.match(rest) or _ABOUT_IT.match(rest)):
        return True
    return length <= _MEDIUM and bool(_REACTION.match(rest) or (_ABOUT_THAT.match(rest) and _JUDGING.search(rest)))
