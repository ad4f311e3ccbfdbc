"""Claims that a drug, device or organ support is given, stopped, switched or adjusted."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tocsin_models.notes.sections import SectionKind
from tocsin_models.notes.sentences import Sentence
from tocsin_models.summary.claims.claim import Claim, Span, State, find_clause, find_side, is_past_clause, split_clauses
from tocsin_models.summary.claims.tokens import Kind, Token, parse_dose, parse_interval_hours, tokenize_sentence

_STOP_CUES = (Kind.STOP, Kind.REMOVE, Kind.COMPLETE)
_CUES = (*_STOP_CUES, Kind.START, Kind.CONTINUE, Kind.ADJUST, Kind.SWITCH, Kind.INSTEAD)
_NO_MORE = ("no more", "no further")
_MODIFIERS = (Kind.FILLER, Kind.DOSE, Kind.NUMBER, Kind.INTERVAL)
_MAX_WORDS_BEFORE_OBJECT, _MAX_WORDS_AFTER_SUBJECT = 2, 4
_PREPOSITIONS = frozenset(("for", "to", "after", "with", "before", "by", "in", "while", "when", "if", "as", "during"))
_PARTICIPLE = re.compile(r"(?:ed|'d|dcd|held|wn|en|ame|ook|ell|gun|gan)\b|^(?:off|out|on hold|d/?c)$")
_MODAL = re.compile(
    r"\b(?:may|might|could|would|can|cannot|consider\w*|plan(?:s|ned|ning)? (?:to|for|on)|hop\w+|aim\w*|anticipat\w+"
    r"|attempt\w*|try\w*|unable|fail\w*|ready|possibl[ey]|recommend\w*|suggest\w*|discuss\w*|await\w*|declin\w+"
    r"|refus\w+|think\w*|due for|toward\w*)\b"
)
_CONDITION = re.compile(
    r"\b(?:if|unless|when|once(?! daily| a day)|should(?! be| not)|in case|tomorrow|next|as tolerated|as able"
    r"|parameters?"
    r"|in (?:the )?(?:am|morning)|in \d+ (?:days?|weeks?|h\w*)|after \d+|pending)\b"
    r"|\bfor [\w ]{1,20}(?:[<>]|below|less)|\?"
)
_SINGLE_DOSE = re.compile(r"\b(?:bolus\w*|extra|one[- ]time|single|load\w*|x ?1|stat)\b")
_SITE = re.compile(
    r"\b(?:(?P<jugular>ij|jugular)|(?P<subclavian>subclavian)|(?P<femoral>femoral|groin)|(?P<radial>radial)"
    r"|(?P<brachial>brachial)|(?P<mediastinal>mediastinal)|(?P<pleural>pleural))\b"
)


class _Action(NamedTuple):
    state: State
    is_change: bool = False
    is_adjustment: bool = False


class _TherapyParser:
    """Attaches each cue of one sentence to the therapies that are its subject or object."""

    def __init__(self, sentence: Sentence, common_words: Container[str]) -> None:
        self._sentence, self._text = sentence, sentence.text.lower()
        self._tokens = tokenize_sentence(self._text, common_words)
        self._actions: dict[int, _Action] = {}
        self._replaced_groups: list[int] = []

    @cached_property
    def _clauses(self) -> Sequence[Span]:
        return split_clauses(self._text)

    def _scan(self, index: int, step: int) -> Iterator[tuple[int, Token]]:
        indexes = range(index + step, len(self._tokens) if step > 0 else -1, step)
        return ((other_index, self._tokens[other_index]) for other_index in indexes)

    def _find_nearest(self, cue_index: int, step: int, max_words: int) -> int | None:
        """Return the index of the nearest therapy in the cue's clause. A listed one is preferred to an unknown word."""
        unknown_index, word_count = None, 0
        for index, token in self._scan(cue_index, step):
            if token.kind is Kind.THERAPY:
                return index
            if token.kind in (Kind.UNKNOWN, Kind.WORD):
                if token.kind is Kind.UNKNOWN and unknown_index is None and word_count <= (step > 0):
                    unknown_index = index
                if (word_count := word_count + 1) > max_words:
                    break
            elif token.kind not in (*_MODIFIERS, Kind.NEGATION) or (step > 0 and token.text in _PREPOSITIONS):
                break
        return unknown_index

    def _expand_list(self, first_index: int | None, step: int) -> list[int]:
        """Return `first_index` and the therapies that are listed with it."""
        if first_index is None:
            return []
        members, pending, has_conjunction = [first_index], list[int](), False
        for index, token in self._scan(first_index, step):
            if token.therapy and index not in self._actions:
                pending.append(index)
                # A comma continues a list only if the list also has a conjunction: "A, B and C".
                if has_conjunction or self._get_clause(index) == self._get_clause(first_index):
                    members, pending = members + pending, []
            elif token.kind is Kind.CONJUNCTION:
                has_conjunction = True
            elif (token.kind not in _MODIFIERS and token.text != ",") or token.text in _PREPOSITIONS:
                # "Stop A, B" ends with its list, whereas "Stop A, B is therapeutic" starts another statement.
                return members
        return members + pending * (step > 0)

    def _get_clause(self, index: int) -> Span:
        return find_clause(self._clauses, self._tokens[index].start)

    def _find_elided_subject(self, cue_index: int) -> int | None:
        """Return the therapy that "resumed" refers to in "Heparin held for bleeding, resumed today"."""
        previous = next((token for _, token in self._scan(cue_index, -1) if token.kind is not Kind.FILLER), None)
        following = next((token for _, token in self._scan(cue_index, 1) if token.text not in ("the", "a")), None)
        if not previous or previous.kind not in (Kind.SEPARATOR, Kind.CONJUNCTION):
            return None
        if following and following.kind is Kind.WORD and following.text not in ("due", "because", "given", "until"):
            return None
        therapies = [index for index, token in self._scan(cue_index, -1) if token.therapy]
        return min(therapies, key=lambda index: self._tokens[index].kind is Kind.UNKNOWN, default=None)

    def _find_targets(self, cue_index: int) -> list[int]:
        cue = self._tokens[cue_index]
        subject = self._find_nearest(cue_index, -1, _MAX_WORDS_AFTER_SUBJECT)
        object_index = self._find_nearest(cue_index, 1, _MAX_WORDS_BEFORE_OBJECT)
        if "tubat" in cue.text:
            return [cue_index + 1]
        if subject is not None and object_index is not None:
            is_subject_listed, is_object_listed = (
                self._tokens[index].kind is Kind.THERAPY for index in (subject, object_index)
            )
            is_passive = subject not in self._actions and _PARTICIPLE.search(cue.text)
            if is_passive and is_subject_listed >= is_object_listed:
                object_index = None
        if object_index is not None:
            return self._expand_list(object_index, 1)
        if cue.text == "on":
            return []
        return self._expand_list(self._find_elided_subject(cue_index) if subject is None else subject, -1)

    def _is_negated(self, index: int) -> bool:
        previous = (token for _, token in self._scan(index, -1) if token.kind is not Kind.FILLER)
        return next((token.kind is Kind.NEGATION for token in previous), False)

    def _is_planned(self, cue_index: int) -> bool:
        cue, clause = self._tokens[cue_index], self._get_clause(cue_index)
        text_before = self._text[clause.start : cue.start].rpartition(" and ")[2]
        if _PARTICIPLE.search(cue.text) and cue.text not in ("d/c", "dc") and not re.search(r"\bbe ", text_before):
            return bool(re.search(r"\b(?:if|once|when|until|unless)\b", text_before))
        return bool(
            _MODAL.search(text_before)
            or _CONDITION.search(self._text, *clause)
            or re.match(r"if|once|when|should", self._text)
            or re.match(r"wean(?:ing)? ", cue.text)
            or (cue.text.endswith("tubation") and not re.search(r"s/p|post|after|since|following|requir", text_before))
        )

    def _resolve_action(self, cue_index: int) -> _Action:
        kind = self._tokens[cue_index].kind
        if self._is_negated(cue_index):
            return _Action(State.STOPPED if kind in (Kind.START, Kind.CONTINUE) else State.MENTIONED)
        if kind is Kind.CONTINUE:
            clause = self._get_clause(cue_index)
            is_planned = _MODAL.search(self._text, clause.start, self._tokens[cue_index].start)
            return _Action(State.PLANNED if is_planned else State.ACTIVE)
        if self._is_planned(cue_index):
            return _Action(State.PLANNED)
        if kind in _STOP_CUES:
            return _Action(State.STOPPED, is_change=True)
        return _Action(State.ACTIVE, is_change=True, is_adjustment=kind is not Kind.START)

    def _find_switch(self, cue_index: int) -> tuple[list[int], list[int]]:
        """Return the old and the new therapies of a switch."""
        subjects = self._expand_list(self._find_nearest(cue_index, -1, _MAX_WORDS_AFTER_SUBJECT), -1)
        if self._tokens[cue_index].kind is Kind.INSTEAD:
            return self._expand_list(self._find_nearest(cue_index, 1, _MAX_WORDS_BEFORE_OBJECT), 1), subjects
        old, new = list[int](), list[int]()
        targets = old
        for index, token in self._scan(cue_index, 1):
            if token.text in ("to", "for", "with", "by", "from"):
                if new and token.text != "from":
                    break
                targets = old if token.text == "from" else new
            elif token.therapy:
                targets.append(index)
            elif token.kind in (Kind.SEPARATOR, *_CUES):
                break
        if self._tokens[cue_index].text in ("->", "→"):
            return subjects, old
        if not old and not subjects and (elided_subject := self._find_elided_subject(cue_index)) is not None:
            return [elided_subject], new
        return old or subjects, new

    def _apply_switch(self, cue_index: int) -> None:
        (old, new), action = self._find_switch(cue_index), self._resolve_action(cue_index)
        new_therapies = {self._tokens[index].therapy for index in new}
        for index in (*old, *new):
            is_replaced = new and self._tokens[index].therapy not in new_therapies and action.state is State.ACTIVE
            self._actions[index] = _Action(State.STOPPED, is_change=True) if is_replaced else action
        if action.state is State.ACTIVE and not any(self._is_specific(index) for index in old):
            self._replaced_groups += new

    def _is_specific(self, index: int) -> bool:
        return bool((therapy := self._tokens[index].therapy) and therapy.group)

    def _apply_cue(self, cue_index: int) -> None:
        kind, action = self._tokens[cue_index].kind, self._resolve_action(cue_index)
        for index in self._find_targets(cue_index):
            is_device = bool((therapy := self._tokens[index].therapy) and therapy.is_device)
            if (kind is Kind.REMOVE and not is_device) or (kind is Kind.COMPLETE and is_device):
                continue
            # "Heparin stopped, may resume tomorrow" and "Heparin remains off" both leave it stopped.
            previous = self._actions.get(index)
            if not previous or action.is_change or not (previous.is_change or action.state is State.PLANNED):
                self._actions[index] = action

    def _find_dose(self, therapy_index: int) -> tuple[float | None, float | None]:
        """Return the therapy's latest amount and dosing interval in hours."""
        amount = interval_hours = None
        preceding = self._tokens[max(0, therapy_index - 2) : therapy_index]
        if [token.kind for token in preceding] == [Kind.DOSE, Kind.FILLER] and preceding[1].text == "of":
            amount = parse_dose(preceding[0].text)
        is_previous_dose, is_adjacent = False, True
        for index, token in self._scan(therapy_index, 1):
            following = self._tokens[index + 1 : index + 2]
            if token.kind is Kind.THERAPY or (token.kind is Kind.UNKNOWN and index > therapy_index + 1 and amount):
                break
            if token.text in ("from", "was", "previously", "to", "now"):
                is_previous_dose = token.text == "from" or (amount is not None and token.text not in ("to", "now"))
            is_bare_dose = (
                token.kind is Kind.NUMBER
                and is_adjacent
                and not re.search(r"[/:]|^0\d", token.text)
                and (index == therapy_index + 1 or self._tokens[index - 1].text in ("at", "to", "now"))
                and not any(re.match(r"days?|h|am|pm|weeks?", other.text) for other in following)
            )
            if (token.kind is Kind.DOSE or is_bare_dose) and not is_previous_dose and (is_adjacent or amount is None):
                amount = parse_dose(token.text)
            elif token.kind is Kind.INTERVAL and not is_previous_dose and (is_adjacent or interval_hours is None):
                interval_hours = parse_interval_hours(token.text)
            elif token.kind in (Kind.WORD, Kind.UNKNOWN):
                if self._get_clause(index) != self._get_clause(therapy_index):
                    break
                is_adjacent = False
            elif token.kind in (Kind.ADJUST, Kind.SWITCH):
                is_adjacent = True
        return amount, interval_hours

    def _build_claim(self, index: int, phrase_start: int) -> Claim:
        token, clause = self._tokens[index], self._get_clause(index)
        assert token.therapy
        is_device = token.therapy.is_device
        amount, interval_hours = (None, None) if is_device else self._find_dose(index)
        default_state = State.MENTIONED
        if self._is_negated(index) and (token.kind is Kind.THERAPY or self._tokens[index - 1].text in _NO_MORE):
            default_state = State.STOPPED
        elif amount is not None or interval_hours or self._sentence.kind is SectionKind.MEDICATIONS:
            default_state = State.PLANNED if _MODAL.search(self._text, clause.start, token.start) else State.ACTIVE
        action = self._actions.get(index, _Action(default_state))
        if action.state is State.ACTIVE and not action.is_change and _SINGLE_DOSE.search(self._text, *clause):
            action = _Action(State.MENTIONED)
        phrase = max(phrase_start, clause.start), token.start + len(token.text)
        site = _SITE.search(self._text, *phrase) if is_device else None
        is_discharge_drug = action.state is State.ACTIVE and "discharge" in self._sentence.section
        return Claim(
            token.therapy.name,
            action.state,
            amount,
            interval_hours,
            side=find_side(self._text, *phrase) if is_device else "",
            site=str(site.lastgroup) if site else "",
            group=token.therapy.group,
            is_change=action.is_change or is_discharge_drug,
            is_adjustment=action.is_adjustment,
            is_past=action.state is not State.STOPPED and is_past_clause(self._sentence, clause),
            clause=clause,
            offset=token.start,
        )

    def parse_claims(self) -> list[Claim]:
        therapy_indexes = [index for index, token in enumerate(self._tokens) if token.therapy]
        if not therapy_indexes:
            return []
        for index, token in enumerate(self._tokens):
            if token.kind in (Kind.SWITCH, Kind.INSTEAD):
                self._apply_switch(index)
            elif token.kind in _CUES:
                self._apply_cue(index)
        claims, phrase_start = list[Claim](), 0
        for index in therapy_indexes:
            claim = self._build_claim(index, phrase_start)
            if index in self._replaced_groups and claim.group:
                # "Switched to apixaban" ends the other anticoagulants.
                claims.append(Claim(claim.group, State.STOPPED, is_change=True, clause=claim.clause))
            claims.append(claim)
            if self._tokens[index].kind is Kind.THERAPY and self._tokens[index].text != "ij":
                phrase_start = self._tokens[index].start + len(self._tokens[index].text)
        return claims


def extract_therapy_claims(sentence: Sentence, common_words: Container[str]) -> list[Claim]:
    return _TherapyParser(sentence, common_words).parse_claims()
