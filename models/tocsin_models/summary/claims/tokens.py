"""Tokenizes a sentence into therapies, doses, and the cues that start, stop or change a therapy."""

import re
from collections.abc import Container
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from tocsin_models.notes.sentences import STOP_WORDS
from tocsin_models.summary.claims.lexicon import MAX_NAME_WORDS, Therapy, match_therapy


class Kind(Enum):
    THERAPY = auto()
    UNKNOWN = auto()
    """An uncommon word, which may be a drug that the lexicon lacks."""
    STOP = auto()
    REMOVE = auto()
    """A stop cue that applies only to devices."""
    COMPLETE = auto()
    """A stop cue that applies only to drugs."""
    START = auto()
    CONTINUE = auto()
    ADJUST = auto()
    SWITCH = auto()
    INSTEAD = auto()
    NEGATION = auto()
    INTERVAL = auto()
    DOSE = auto()
    NUMBER = auto()
    CONJUNCTION = auto()
    SEPARATOR = auto()
    FILLER = auto()
    WORD = auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int
    therapy: Therapy | None = None


_HOURS_BY_INTERVAL = {
    r"bid|bd|b\.i\.d|twice (?:a |per )?(?:daily|day)": 12,
    r"tid|tds|t\.i\.d|(?:three|3) times (?:a |per )?(?:daily|day)": 8,
    r"qid|qds|q\.i\.d|(?:four|4) times (?:a |per )?(?:daily|day)": 6,
    r"(?:once )?daily|once a day|qd|qday|qhs|qam|nightly": 24,
    r"every other day|qod": 48,
    r"weekly": 168,
}
_HOURLY_INTERVAL = r"(?:q ?|every )\d+ ?(?:h|hrs?|hours?)|\d+[- ]hourly"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d*\.\d+|\d+)"
_PRONOUN = r"(?:(?:him|her|them|it|patient|pt) )?"
_PATTERNS = {
    Kind.FILLER: r"on(?= (?:pod|day|post\w*|\w+day|\d+/\d+|admission|arrival)\b)|s/p",
    Kind.INTERVAL: "|".join([*_HOURS_BY_INTERVAL, _HOURLY_INTERVAL]),
    Kind.DOSE: rf"{_NUMBER} ?(?:mg|mcg|ug|[µμ]g|g|gm|grams?|units?|u|iu|meq|ml|ng)(?!/[dm]?l\b)(?:/\w+)*",
    Kind.NUMBER: rf"{_NUMBER}(?:[/:]\d+)*",
    Kind.STOP: r"stop(?:s|ped|ping)?|discontinu\w+|d/?c(?:'?e?d)?|(?:(?:put |placed )?on |with)?h[eo]ld(?:ing)?"
    r"|ceased?|cessation|(?:last|final) doses?(?= of [\w -]{1,30} (?:given|today|administered)| given)"
    r"|suspend\w*|paus(?:ed?|ing)|withdr[ae]wn?|omit\w*|cancel\w*|terminated?|interrupted|avoid\w*|contraindicated"
    rf"|reversed|liberated|(?:(?:wean|titrat|turn|tak|took|taper|shut|switch|com|came)\w* {_PRONOUN}(?:to )?)?off",
    Kind.REMOVE: r"remov\w+|pull(?:ed|ing)?(?: out)?|explant\w*|dislodged|decannulat\w+"
    r"|(?:(?:taken?|took|came|come|fell) )?out(?! of)|(?:taken?|took) down",
    Kind.COMPLETE: r"complet(?:ed?|ion)|finish(?:ed)?|ended",
    Kind.INSTEAD: r"instead of|in place of|in lieu of|rather than|replaces|replacing|to replace|substituted for",
    Kind.START: r"(?:re-?)?(?:start|initiat|commenc|insert|introduc)(?:e|ed|ing|ion)?|resum\w+|beg[aui]n|add(?:ed)?"
    r"|back on|now on|placed|cannulated",
    Kind.CONTINUE: r"continu(?:e[sd]?|ing)|cont|c/w|remains?|maintain\w*|keep|stays?|on|receiving|tak(?:es|ing)|give"
    r"|running|infusing|ongoing|unchanged|in place|in situ|requir(?:es|ing)",
    Kind.ADJUST: r"(?:increas|decreas|reduc|lower|rais|doubl|halv|adjust|taper|wean|(?:up|down)?-?titrat)(?:e|ed|ing)?"
    r"|(?:up|down|cut)(?= to)",
    Kind.SWITCH: r"(?:switch|chang|transition|convert|swapp?|narrow|broaden|(?:de-?)?escalat|replac|exchang|substitut"
    r"|rotat|bridg)(?:e|ed|ing)?|->|→",
    Kind.NEGATION: r"no(?: longer| more| further)?|not|never|without|\w++(?<=\wn)'t",
    Kind.CONJUNCTION: r"and|or|plus|&|\+|/",
    Kind.SEPARATOR: r"[,;]|(?<= )--?(?= )|but|so|then|however|whereas",
}
_TOKEN = re.compile(
    # The first branch spares the most frequent words the search of every cue.
    r"(?=\S)(?:(?P<COMMON>(?:the|was|were|is|of|an|with|for|he|she|his|her|has|had|this|that|patient"
    r"|by|from|at|as|which|there|be|been|into|are|have|we|it)(?!\w))|"
    + "|".join(f"(?P<{kind.name}>{pattern})(?:(?<!\\w)|(?!\\w))" for kind, pattern in _PATTERNS.items())
    + r"|(?P<WORD>[^\W_]+))"
)
_KINDS_BY_NAME: dict[str | None, Kind] = {kind.name: kind for kind in Kind}
_KINDS_BY_NAME["COMMON"] = Kind.FILLER
_FILLER_WORDS = STOP_WORDS | set(
    """infusion infusions drip drips gtt gtts dose doses dosing dosage rate course therapy treatment support iv po sq
    sc subq subcut subcutaneous oral intravenous prophylaxis prophylactic therapeutic empiric systemic home all both
    left right bilateral l r today tonight yesterday overnight morning evening afternoon am pm since already
    subsequently later successfully temporarily immediately currently still days day x need please""".split()  # noqa: SIM905
)
_NON_DRUG_SUFFIX = re.compile(r"(?:ing|ed|ly|[st]ion|ment|ness|ity|itis|sis|ia|y|ous|ive|al|ic|[ae]nce|s)$")
_MIN_UNKNOWN_LENGTH = 5
# Much-prescribed drugs are common words too. The lookahead excludes laboratory tests and ordinary words.
_DRUG_LIKE_WORD = re.compile(
    r"(?!creatinine|troponin|bilirubin|\w*globin|albumin|ferritin|procalcitonin|protein|chloride|\w*line$|routine"
    r"|\w*side$|\w*ain$|examine|determine|control|protocol|alcohol|provide|\w*gram$)"
    r"\w{5,}(?:ine?|ol|ide|one|il|am|ib|ole|ir|yl|tan|fen)"
)
# "Heparin-induced" and "vancomycin trough" do not say that the drug is given.
_NON_THERAPY_SUFFIX = re.compile(
    r"[- ](?:induced|resistant|sensitive|susceptible|associated|related|antibod\w+|toxicity|site"
    r"|exposure|dependent diab\w+|sliding)\b"
)
_INTUBATION = re.compile(r"(?:re|self)?(?:in|ex)tubat(?:ed?|ion)")
VENTILATOR = Therapy("ventilator", is_device=True)


def parse_number(text: str) -> float:
    match = re.search(_NUMBER, text)
    return float(match[0].replace(",", "")) if match else 0


def parse_dose(text: str) -> float:
    """Return the amount in `text`, with grams as milligrams."""
    return parse_number(text) * (1000 if re.search(r"\d ?(?:g|gm|grams?)\b", text) else 1)


def parse_interval_hours(text: str) -> float:
    hours = (hours for pattern, hours in _HOURS_BY_INTERVAL.items() if re.fullmatch(pattern, text))
    return next(hours, None) or parse_number(text)


def is_content_word(word: str) -> bool:
    """Return whether `word`, in lower case, is neither a cue nor a filler."""
    match = _TOKEN.match(word)
    return word not in _FILLER_WORDS and match is not None and match.lastgroup == Kind.WORD.name


@lru_cache(2**16)
def _is_possible_drug(word: str, is_common: bool) -> bool:
    if is_common:
        return bool(_DRUG_LIKE_WORD.fullmatch(word))
    return len(word) >= _MIN_UNKNOWN_LENGTH and not _NON_DRUG_SUFFIX.search(word)


def _expand_intubation(word: str, start: int) -> list[Token]:
    """Rewrite "extubated" as a stop cue with the ventilator as its object, and "intubated" likewise."""
    kind = Kind.REMOVE if "extub" in word else Kind.START if word.startswith("re") else Kind.CONTINUE
    return [Token(kind, word, start), Token(Kind.THERAPY, word, start, VENTILATOR)]


def tokenize_sentence(text: str, common_words: Container[str]) -> list[Token]:
    """`text` must be in lower case. A word that is not in `common_words` may be an unlisted drug."""
    matches, index = list(_TOKEN.finditer(text)), 0
    words, tokens = [match[0] for match in matches], list[Token]()
    while index < len(matches):
        match, word, word_count = matches[index], words[index], 1
        kind, therapy = _KINDS_BY_NAME[match.lastgroup], None
        if kind is Kind.WORD:
            if "tubat" in word and _INTUBATION.fullmatch(word):
                tokens += _expand_intubation(word, match.start())
                index += 1
                continue
            if name_match := match_therapy(words[index : index + MAX_NAME_WORDS]):
                kind, (therapy, word_count) = Kind.THERAPY, name_match
            elif word in _FILLER_WORDS:
                kind = Kind.FILLER
            elif _is_possible_drug(word, word in common_words):
                kind, therapy = Kind.UNKNOWN, Therapy(word)
            if therapy and _NON_THERAPY_SUFFIX.match(text, matches[index + word_count - 1].end()):
                kind, therapy = Kind.WORD, None
        tokens.append(Token(kind, " ".join(words[index : index + word_count]).strip(), match.start(), therapy))
        index += word_count
    return tokens
