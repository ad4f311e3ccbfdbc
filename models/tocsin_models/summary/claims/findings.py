"""Claims about findings: one of several exclusive descriptors of a site, or the presence of a condition."""

import re
from collections.abc import Iterator

from tocsin_models.notes.assertion import Assertion, detect_assertions
from tocsin_models.notes.sentences import STOP_WORDS, Sentence
from tocsin_models.summary.claims.claim import Claim, Span, State, find_clause, find_side, is_past_clause, split_clauses
from tocsin_models.summary.prefilter import Prefilter

# An attribute that starts with "site_" can describe any site, so its subject is read from the clause.
_DESCRIPTORS = {
    "site_stability": {
        "stable": r"stable|stabili[sz]ed",
        "unstable": r"unstable(?! angina)|instability|labile|dehisc\w+|click(?:ing)?|rocking",
    },
    "site_patency": {"patent": r"patent", "occluded": r"occluded|thrombosed|clotted|blocked"},
    "site_perfusion": {
        "normal": r"warm|pink|well[- ]perfused|viable",
        "abnormal": r"cold|cool|mottled|dusky|cyanotic|necrotic",
    },
    "site_wound": {
        "normal": r"clean|c/d/i|cdi|healing well|well[- ]approximated",
        "abnormal": r"purulent|pus|infected|erythematous",
    },
    "site_control": {"normal": r"(?<!poorly )controlled", "abnormal": r"uncontrolled|poorly controlled"},
    "site_pulses": {"normal": r"palpable|dopplerable", "abnormal": r"non-?palpable|impalpable|pulseless"},
    "abdomen": {
        "normal": r"(?:abd\w*|belly)\W+(?:\w+ ){0,2}(?:soft|benign)",
        "abnormal": r"(?:abd\w*|belly)\W+(?:\w+ ){0,3}(?:rigid|firm|tense|(?<!non-)distended|(?<!non-)tender)"
        r"|(?:rigid|distended|tender|acute) abdomen|guarding|peritonitic",
    },
    "breath_sounds": {
        "normal": r"(?:lungs?|chest|breath sounds)\W+(?:\w+ ){0,2}clear|clear (?:lungs|to auscultation)|ctab?",
        "abnormal": r"crackles|rales|rhonchi|wheez\w+|crepitations",
    },
    "fever": {
        "normal": r"afebrile|apyrexi\w+|defervesced",
        "abnormal": r"febrile|fevers?|pyrexi\w+|spik\w+ (?:a )?temp\w*",
    },
    "pressure": {"normal": r"normotensive", "low": r"hypotensi\w+", "high": r"hypertensive"},
    "rhythm": {
        "sinus": r"sinus (?:rhythm|tach\w*|brady\w*)|n?sr|regular rate and rhythm|rrr",
        "fibrillation": r"atrial fib\w*|a-?fib|af|irregularly irregular",
        "flutter": r"flutter",
        "block": r"(?:complete|third[- ]degree) (?:heart|av) block|junctional",
    },
    "consciousness": {
        "normal": r"alert|awake|responsive(?! to)|a&o\w*|aox\d",
        "abnormal": r"unresponsive|obtunded|comatose|lethargic|somnolent|drowsy|stuporous",
    },
    "orientation": {"normal": r"orient(?:at)?ed", "abnormal": r"disorient\w+|confus(?:ed|ion)|deliri\w+"},
    "motor": {
        "normal": r"mov(?:es|ing) all (?:\w+ )?(?:extremities|limbs)|non-?focal|neuro\w* (?:is )?intact",
        "abnormal": r"flaccid|hemipar\w+|hemipleg\w+|parapleg\w+|facial droop|(?:sided|arm|leg) weakness",
    },
    "pupils": {
        "normal": r"perrla?|pupils? (?:\w+,? ){0,4}(?<!not )(?<!non-)reactive",
        "abnormal": r"pupils? (?:\w+ ){0,2}(?:fixed|blown|unequal|unreactive|non-?reactive|dilated)|anisocoria"
        r"|(?:fixed|blown|dilated) (?:\w+ )?pupils?",
    },
    "urine": {
        "normal": r"(?:good|adequate) (?:urine output|uop)"
        r"|(?:urine output|uop) (?:is )?(?:good|adequate)|making (?:\w+ )?urine",
        "abnormal": r"oliguri[ac]|anuri[ac]",
    },
    "skin": {
        "normal": r"skin (?:is )?intact",
        "abnormal": r"(?:pressure|sacral|decubitus|heel) (?:ulcer|injury|sore)s?|skin (?:tear|breakdown)",
    },
    "diet": {"none": r"npo|nbm|nil by mouth", "oral": r"(?:regular|cardiac|soft|liquid|tolerating(?: a)?) diet"},
    "oxygen": {"none": r"room air", "supplemental": r"nasal cannula|face ?mask|non-?rebreather|high[- ]flow"},
    "culture": {
        "negative": r"cultures? (?:\w+ ){0,2}(?:negative|no growth|ngtd|pending)",
        "positive": r"cultures? (?:\w+ ){0,2}(?:positive|grew|growing)",
    },
}
_DESCRIPTOR = re.compile(
    r"\b(?=\w)(?:"
    + "|".join(
        f"(?P<{attribute}__{value}>{pattern})"
        for attribute, values in _DESCRIPTORS.items()
        for value, pattern in values.items()
    )
    + r")\b"
)
_DESCRIPTOR_PREFILTER = Prefilter(pattern for values in _DESCRIPTORS.values() for pattern in values.values())
_CONDITION = re.compile(
    r"\b(?=\w)(?:(?P<bleeding>bleed(?:ing)?|ha?emorrhage)|(?P<pneumothorax>pneumothora\w+|ptx)|(?P<dvt>dvt)"
    r"|(?P<dyspnea>dyspno?ea|shortness of breath|sob)|(?:pleural |pericardial )?effusion"
    r"|air leak|(?:chest|abdominal) pain"
    r"|(?:pulmonary )?o?edema|tamponade|murmur|rash|ileus|seizure|nausea|vomiting|mela?ena|consolidation|infiltrate"
    r"|thrombus|vegetation|abscess|obstruction|pneumonia|sepsis|drainage|infection|free air|embolism|fracture"
    r"|(?=\w{7})\w{3,}(?:itis|a?emia|rrho?ea|ptysis|temesis|toma))s?\b"
)
_SITE = re.compile(
    r"\b(?:(?P<sternum>stern(?:um|al|otomy))|(?P<wound>wounds?|incisions?)"
    r"|(?P<limb>extremit\w+|limbs?|feet|foot|legs?|knees?|toes|fingers?|[lrb][ul]e|hands?|arms?|peripher\w+|pedal)"
    r"|(?P<circulation>ha?emodynamic\w*|vitals?|vss|cardiovascular\w*|blood pressure|bp|clinically|hd))\b"
)
_NON_SITE_WORDS = STOP_WORDS | set(
    """remains remained remain became becomes looks appears feels seems still very more less new left right today
    overnight otherwise stays exam no overall""".split()  # noqa: SIM905
)
_RESOLUTION = re.compile(r" (?:(?:has|have|is|are|now) )*(?:sealed|cleared|gone|subsided|settled|disappeared)")
_IGNORED_ASSERTIONS = frozenset((Assertion.HYPOTHETICAL, Assertion.RELATIVE, Assertion.HISTORICAL))


def find_site_name(word: str) -> str:
    """Return the name that the synonyms of a body site share, or an empty string."""
    match = _SITE.fullmatch(word)
    return str(match.lastgroup) if match and match.lastgroup != "circulation" else ""


def _find_site(sentence: Sentence, text: str, clause: Span, descriptor_start: int) -> str:
    """Return the site that a descriptor applies to. "Remains stable", with no site, describes the circulation."""
    if sites := list(_SITE.finditer(text, *clause)):
        return str(
            min(sites, key=lambda site: (site.lastgroup != "sternum", abs(site.end() - descriptor_start))).lastgroup
        )
    words = re.findall(r"[a-z]{2,}", _DESCRIPTOR.sub("", text[clause.start : descriptor_start]))
    if nouns := [word for word in words if word not in _NON_SITE_WORDS and not word.endswith("ly")]:
        return str(nouns[-1]).removesuffix("s")
    site = _SITE.search(text, 0, clause.start) or _SITE.search(sentence.section)
    return str(site.lastgroup) if site else "circulation"


def _iterate_findings(sentence: Sentence, text: str) -> Iterator[tuple[re.Match[str], str, str]]:
    """Yield each match with its subject and value."""
    for match in _DESCRIPTOR.finditer(text) if _DESCRIPTOR_PREFILTER.has_match(text) else ():
        attribute, _, value = str(match.lastgroup).partition("__")
        if attribute.startswith("site_"):
            clause = find_clause(split_clauses(text), match.start())
            attribute += f" {_find_site(sentence, text, clause, match.start())}"
        yield match, attribute, value
        if (attribute, value) == ("pressure", "low"):
            yield match, "site_stability circulation", "unstable"
    for match in _CONDITION.finditer(text):
        name = re.sub(r"^pleural |(?<![is])s$|[ao](?=e\w\w)", "", match[0])
        yield match, f"condition {match.lastgroup or name}", "present"


def extract_finding_claims(sentence: Sentence) -> list[Claim]:
    text, claims = sentence.text.lower(), list[Claim]()
    for match, subject, value in _iterate_findings(sentence, text):
        assertions = detect_assertions(sentence, *match.span())
        if _IGNORED_ASSERTIONS.isdisjoint(assertions):
            clause = find_clause(split_clauses(text), match.start())
            is_absent = Assertion.NEGATED in assertions or re.search(r"\b(?:not|no longer) ", match[0])
            is_absent = is_absent or _RESOLUTION.match(text, match.end())
            claims.append(
                Claim(
                    subject,
                    State.ABSENT if is_absent else State.PRESENT,
                    value,
                    side=find_side(text, *clause),
                    is_past=is_past_clause(sentence, clause),
                    clause=clause,
                )
            )
    return claims
