"""The passage of a Topical-Chat reading set that grounds a response: annotated, or found by TF-IDF."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from seqknobs.text.sentences import split_sentences

_LEADS = ("shortened_wiki_lead_section", "summarized_wiki_lead_section")
_ARTICLE_SECTIONS = ("AS1", "AS2", "AS3", "AS4")


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def annotated_passage(reading_set: Mapping[str, Any], agent: str, pointer: Mapping[str, Any]) -> str:
    """The text that Enriched Topical-Chat's `gt_turn_ks` points at. Builds often lack articles, which gives ""."""
    if pointer["ds"] == "fun_facts":
        return collapse_whitespace(reading_set[agent][pointer["section"]]["fun_facts"][pointer["index"]])
    if pointer["ds"] == "wiki":
        section = reading_set[agent][pointer["section"]]
        text = section[_lead_kind(section)]
    elif pointer["ds"] == "article":
        text = _article_section(reading_set, pointer["section"])
    else:
        raise ValueError(f"`ds` must be fun_facts, wiki or article, got {pointer['ds']!r}")
    return collapse_whitespace(text[pointer["start_index"] : pointer["end_index"]])


def built_passages(reading_set: Mapping[str, Any], agent: str) -> list[str]:
    """Every passage that an agent could read, from a post-build reading set."""
    passages: list[str] = []
    for section in reading_set[agent].values():
        if not isinstance(section["fun_facts"], list):
            raise ValueError(f"`fun_facts` must be a list, got {section['fun_facts']!r:.60}")
        passages += map(collapse_whitespace, section["fun_facts"])
        passages += _sentences(section[_lead_kind(section)])
    # Both agents were shown the article, except in configuration C, where neither was.
    if reading_set.get("config") != "C":
        for name in _ARTICLE_SECTIONS:
            passages += _sentences(_article_section(reading_set, name))
    return [passage for passage in passages if passage]


def wikipedia_passages(reading_set: Mapping[str, Any], agent: str, leads: Mapping[tuple[str, int], str]) -> list[str]:
    """The sentences of an agent's Wikipedia leads, from a pre-build reading set, which holds only their ids."""
    passages: list[str] = []
    for section in reading_set[agent].values():
        kind = _lead_kind(section)
        if (kind, section[kind]) not in leads:
            raise ValueError(f"wiki.json has no {kind} with the id {section[kind]!r:.60}")
        passages += _sentences(leads[kind, section[kind]])
    return passages


def most_similar(responses: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[str]:
    """For each response, the first of its candidates with the highest TF-IDF cosine, or "" if it has none.

    The word weights are fitted on the distinct candidates.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer

    passages = dict.fromkeys(passage for group in candidates for passage in group)
    vectorizer = TfidfVectorizer()
    if not any(map(vectorizer.build_analyzer(), passages)):
        return [group[0] if group else "" for group in candidates]
    passage_vectors = vectorizer.fit_transform(passages)
    response_vectors = vectorizer.transform(responses)
    row_of = {passage: row for row, passage in enumerate(passages)}

    # A speaker's turns share their candidates, so one small matrix product scores them all.
    sharing: dict[tuple[str, ...], list[int]] = {}
    for index, group in enumerate(candidates):
        if group:
            sharing.setdefault(tuple(group), []).append(index)
    chosen = [""] * len(responses)
    for group, indices in sharing.items():
        cosines = response_vectors[indices] @ passage_vectors[[row_of[passage] for passage in group]].T
        for index, best in zip(indices, cosines.toarray().argmax(axis=1), strict=True):
            chosen[index] = group[best]
    return chosen


def _lead_kind(section: Mapping[str, Any]) -> str:
    return _LEADS[1] if _LEADS[1] in section and _LEADS[0] not in section else _LEADS[0]


def _article_section(reading_set: Mapping[str, Any], name: str) -> str:
    return (reading_set.get("article") or {}).get(name) or ""


@lru_cache(maxsize=8192)  # A few hundred leads recur through thousands of conversations.
def _sentences(text: str) -> tuple[str, ...]:
    return tuple(map(collapse_whitespace, split_sentences(text)))
