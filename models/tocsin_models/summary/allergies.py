"""Allergies, which every summary includes regardless of topic weights and word budget."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tocsin_models.notes.assertion import Assertion, detect_assertions
from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import STOP_WORDS, Sentence
from tocsin_models.summary.claims.claim import Claim, Span, State, find_clause, split_clauses
from tocsin_models.summary.passages import Passage

_ALLERGY = re.compile(
    r"\b(?=[ahin])(?:allerg(?:y|ies)\b(?! (?:test|clinic|speciali|and immun))|nkd?a\b|intoleran\w+ (?:to|of)\b"
    # "ALL:" may also head a problem about leukaemia.
    r"|^all ?:(?!.*(?:leuk|chemo|induction|remission|blast|cell|marrow|relapse|maintenance|cycle))"
    r"|(?:allergic|anaphyla\w+|hypersensitiv\w+)(?: \w+)? (?:to|with|after|from)\b)",
    re.IGNORECASE,
)
_LISTED_AS_ALLERGY = re.compile(r"[,;] (?:now )?(?:added to|listed (?:as|in|under)) (?:\w+ )?allerg", re.IGNORECASE)
_HEPARIN_REACTION = re.compile(r"\bHITT?\b|(?i:heparin[- ]induced thrombocytopa?enia)")
_NON_ALLERGEN_WORDS = STOP_WORDS | set(
    """allergy allergies nkda nka known drug food medication medications medicines none denies denied history
    reported past medical personal significant""".split()  # noqa: SIM905
)
_REACTION = re.compile(
    r"allerg|anaphyla|intoleran|\b(?:react\w+|rash|hives|urticaria|itch\w*|prurit\w+|angioedema|swelling|nausea"
    r"|vomiting|cough|upset|wheez\w+|hit|caus\w+|severity)\b|\(",
    re.IGNORECASE,
)
_TOLERATED = re.compile(r"\btolerat\w+|\binstead\b", re.IGNORECASE)
_NARRATIVE = re.compile(
    r"\b(?:\w{3,}(?:ed|ly)|\w{4,}ing|at|in|to|by|for|well|slept|seen|no|denies|good|\w*night|today)\b"
)
_ALLERGEN_NOUN = re.compile(r"\b(?:\w*(?:seed|weed|nated|coated|jelly|dressing|coloring)|\w+-containing)\b")


def _is_affirmed(sentence: Sentence, match: re.Match[str]) -> bool:
    return set(detect_assertions(sentence, *match.span())) <= {Assertion.HISTORICAL}


def _is_allergy_item(sentence: Sentence, claims: Sequence[Claim]) -> bool:
    """Return whether a sentence of an allergy section names an allergen. "Heparin infusion is running" does not."""
    if _ALLERGY.search(sentence.text):
        return True
    if _REACTION.search(sentence.text):
        return not any(claim.state is State.ACTIVE for claim in claims)
    has_status = any(claim.state not in (State.MENTIONED, State.ALLERGY) for claim in claims)
    return not has_status and not _NARRATIVE.search(_ALLERGEN_NOUN.sub("", sentence.text.lower()))


def _convert_to_allergy(claim: Claim) -> Claim:
    return Claim(claim.subject, State.ALLERGY, group=claim.group, clause=claim.clause)


def extract_allergy_claims(sentence: Sentence, claims: list[Claim]) -> list[Claim]:
    """Return `claims`, with each drug that `sentence` names as an allergen changed to an allergy."""
    text = sentence.text
    if (reaction := _HEPARIN_REACTION.search(text)) and _is_affirmed(sentence, reaction):
        clause = find_clause(split_clauses(text), reaction.start())
        if not re.search(r"(?i)HITT? (?:panel|antibod|ab\b|screen|work|assay|test|score)|\b(?:sen[dt]|test)", text):
            claims = [*claims, Claim("heparin", State.ALLERGY, clause=clause)]
    if sentence.kind is SectionKind.ALLERGIES and _is_allergy_item(sentence, claims):
        scope = Span(0, len(text))
    elif _LISTED_AS_ALLERGY.search(text):
        return [_convert_to_allergy(claim) if claim.is_therapy and claim is claims[0] else claim for claim in claims]
    elif (cue := _ALLERGY.search(text)) and _is_affirmed(sentence, cue):
        scope = Span(find_clause(split_clauses(text), cue.start()).start, len(text))
    else:
        return claims
    allergy_claims, is_in_list = [], True
    for claim in claims:
        if claim.is_therapy and claim.clause.start >= scope.start:
            # The list ends at the treatment in "Allergic to penicillin, started on vancomycin".
            is_first_clause = claim.clause.start == scope.start
            is_allergen = claim.state is State.MENTIONED or (is_first_clause and claim.state is not State.ACTIVE)
            is_allergen |= is_first_clause and bool(re.search(r"(?i)\badded\b", text))
            is_in_list &= is_allergen and not _TOLERATED.search(text, *claim.clause)
            if is_in_list:
                claim = _convert_to_allergy(claim)
        allergy_claims.append(claim)
    return allergy_claims


def _merge_passages(passages: Sequence[Passage]) -> Passage:
    first, text = passages[0], " ".join(passage.sentence.text for passage in passages)
    sources = [passage.source for passage in passages if passage.source]
    return replace(
        first,
        sentence=first.sentence._replace(text=text, is_heading=False),
        span=Span(first.span.start, passages[-1].span.end),
        source=max(sources, key=lambda source: source.position) if len(sources) == len(passages) else None,
        claims=(),
    )


def _group_allergy_passages(passages: Sequence[Passage]) -> Iterator[list[Passage]]:
    """Yield each allergy list of one note with its heading, and each other sentence about an allergy."""
    items, is_list_open = list[Passage](), False
    for passage in passages:
        sentence = passage.sentence
        is_in_section = sentence.kind is SectionKind.ALLERGIES
        is_section_start = is_in_section and sentence.text.lower().lstrip("#*-• ").startswith(sentence.section)
        if is_in_section and is_list_open and not is_section_start and _is_allergy_item(sentence, passage.claims):
            items.append(passage)
            continue
        if items:
            yield items
        is_list_open = is_section_start
        is_allergy = is_section_start or (
            sentence.kind is not SectionKind.FAMILY_HISTORY
            and (_ALLERGY.search(sentence.text) or (is_in_section and _is_allergy_item(sentence, passage.claims)))
        )
        items = [passage] if is_allergy else []
    if items:
        yield items


def find_allergies(passages_by_note: Sequence[Sequence[Passage]]) -> tuple[list[Passage], set[Passage]]:
    """Return every documented allergy, since a later "none known" may be wrong, and all passages about allergies.

    A "none known" statement is returned only if it was first written after every allergy.
    """
    groups = [group for passages in passages_by_note for group in _group_allergy_passages(passages)]
    latest_by_allergens: dict[frozenset[str], list[Passage]] = {}
    first_indexes: dict[frozenset[str], int] = {}
    for group in groups:
        if not all(passage.sentence.is_heading for passage in group):
            allergens = frozenset(word for passage in group for word in passage.words) - _NON_ALLERGEN_WORDS
            latest_by_allergens[allergens] = group
            first_indexes[allergens] = max(passage.first_note_index for passage in group)
    sets_by_word: dict[str, list[frozenset[str]]] = {}
    for allergens in latest_by_allergens:
        for word in allergens:
            sets_by_word.setdefault(word, []).append(allergens)
    allergies = []
    for allergens, group in latest_by_allergens.items():
        if allergens:
            is_redundant = any(allergens < other for other in min(map(sets_by_word.__getitem__, allergens), key=len))
        else:
            is_redundant = any(index >= first_indexes[allergens] for other, index in first_indexes.items() if other)
        if not is_redundant:
            allergies.append(_merge_passages(group) if len(group) > 1 else group[0])
    return sorted(allergies, key=lambda passage: passage.position), {passage for group in groups for passage in group}


def find_allergy_span(passage: Passage) -> Span:
    """Return the part of the sentence that must be shown: its allergy cue and its allergens."""
    spans = [claim.clause for claim in passage.claims if claim.state is State.ALLERGY]
    spans += [Span(*match.span()) for match in _ALLERGY.finditer(passage.sentence.text)]
    return Span(min(spans).start, max(span.end for span in spans)) if spans else Span(0, len(passage.sentence.text))
