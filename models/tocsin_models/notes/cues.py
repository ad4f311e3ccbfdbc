"""The words that assert something about a concept before or after them."""

import re
from enum import StrEnum


class Assertion(StrEnum):
    PRESENT = "present"
    POSSIBLE = "possible"
    NEGATED = "negated"
    HISTORICAL = "historical"
    HYPOTHETICAL = "hypothetical"
    RELATIVE = "about_a_relative"


def _build_cue_pattern(cues: str) -> str:
    return rf"(?<![\w/])(?:{'|'.join(cue.strip() for cue in cues.split(';'))})(?![\w/])"


def compile_cues(cues: str) -> re.Pattern[str]:
    """Compile whole-word patterns that are separated by semicolons. They match lower-case text."""
    return re.compile(_build_cue_pattern(cues))


def _build_named_groups(cues_by_assertion: dict[Assertion, str]) -> str:
    """Return a regex alternation with one group per assertion, so that `Match.lastgroup` names the assertion."""
    return "|".join(
        f"(?P<{assertion.name}>{_build_cue_pattern(cues)})" for assertion, cues in cues_by_assertion.items()
    )


PSEUDO_CUES = compile_cues(
    r"""(?:no|without)(?: (?!or |nor )\w+){0,3} (?:change|increase|decrease|improvement|reduction)(?! or| nor);
    (?:no|without)(?: (?!or |nor )\w+){0,3} (?:worsening|progression|resolution);
    (?:not|\w+n't) (?:\w+ )?(?:changed|increased|decreased|improved|resolved|stopped|controlled|responding|responsive);
    not only; (?:partial|partially|incomplete|incompletely|nearly|near|almost|mostly|largely) resol\w+;
    (?:without|w/o|no)(?: iv| intravenous| oral)? contrast;
    without (?:difficulty|incident|complications?)(?=,| and); do not (?:resuscitate|intubate);
    gram[ -]negative; no (?:doubt|pulse|response); history of (?:the )?present(?:ing)? (?:illness|complaint);
    prior to; (?:weeks?|hours?|days?|minutes?)'?[ -]history of;
    past (?:\w+ )?\d*(?:h|hrs?|hours?|days?|night|week);
    (?:from|since|than|to|with) (?:the )?(?:prior|previous)(?! (?:\w+ )?history); (?:years?|yr|months?|days?)[ -]old;
    not (?:\w+ )?(?:seen|present|noted) (?:previously|before|on (?:the )?(?:prior|previous));
    (?:even|as) if; if any(?=,); if (?:needed|necessary|possible|tolerated)(?! for);
    acute[ -](?:on|and)[ -]chronic"""
)
"""Phrases that contain a cue word but are not cues."""

_CANNOT = r"(?:cannot|can't|can not|could not|couldn't|unable to|not able to|difficult to|(?:does|do|did)(?: not|n't))"
_RELATIVE = (
    r"(?:mother|father|brother|sister|son|daughter|aunt|uncle|grand\w+|sibling|cousin|parent|nephew|niece|wife|husband)"
)
_OBSERVATION_VERB = (
    "(?:seen|present|identified|evident|noted|found|visible|visualized|demonstrated|appreciated|detected"
    "|suspected|likely|observed|apparent|reported|confirmed)"
)
_PAST_TIME = (
    r"(?:(?:years?|yrs?|months?|weeks) (?:ago|earlier|previously|prior|back)|in (?:\w+ (?:of )?)?(?:19|20)\d\d"
    r"|in the (?:remote |distant )?past|last (?:year|month)|as a (?:child|teenager)|(?:in|since) childhood)"
)
_SOURCE_OF_CARE = (
    r"(?:ed|er|emergency(?: department| room)?|department|clinic|office|hospital|doctor|physician|provider|pcp|us|me"
    r"|911|attention|help|advice)"
)
_ADVICE_VERB = r"(?<!\ba )(?<!response )(?<!received )(?:return|call|come back|seek|notify|contact)"
_INSTRUCTION = (
    r"(?:instruct\w+|advised|told|asked|encouraged|counsell?ed|knows) to "
    "(?:return|call|come|go|see|seek|notify|contact|report|present)"
)
_URGENCY = "(?: immediately| sooner| right away)?"
_ANY_WORD = r"(?: (?!for |with |if |to (?:the )?(?:or|operating|theat|cath))[^\s;]+)"
_SYMPTOM_LINK = "(?:for|with|when|any)"
CONDITIONAL_CUES = r"""if; unless; in case(?: of)?; in the event(?: of| that)?;
    should(?= (?:he|she|they|you|there|any|the patient|(?:\w+ ){1,3}(?:occur|develop|recur|arise|worsen)s?)\b)"""
# "Call surgery for bleeding" is about a present bleed, so "for" needs a source of care or an instruction before it.
ADVICE_CUES = rf"""{_ADVICE_VERB}(?:{_ANY_WORD}{{0,8}} {_SOURCE_OF_CARE})?{_URGENCY} {_SYMPTOM_LINK};
    {_ADVICE_VERB}{_ANY_WORD}{{0,14}} (?:if|should|for any|with any);
    {_INSTRUCTION}{_ANY_WORD}{{0,12}} {_SYMPTOM_LINK};
    (?:return|discharge) precautions; warning signs; reasons to return; with any (?:signs?|symptoms?) of;
    (?:signs|symptoms) (?:\w+ ){{0,3}}to (?:watch|look|return) (?:out )?for"""
RISK_CUES = r"""risks?(?: factors?)? (?:of|for); risks; risk(?=,| and| includ\w+); not limited to; warned (?:of|about);
    (?:potential|possible) complications;
    complications (?:such as|(?:which|that) (?:may|might|can|could)|(?:may |can |could )?include)"""
_PRECEDING_CUES = {
    Assertion.POSSIBLE: rf"""{_CANNOT}(?: \w+)? (?:exclude|rule out|r/o);
        concern(?:s|ing|ed)? (?:for|about)(?! the possibility);
        suspect(?:ed)?; suspicio(?:n|us) (?:for|of); possibl[ey](?! complications); probabl[ey]; likely;
        suggest(?:s|ive of|ing)?; concern\w*(?: \w+){{0,5}} possibility of; worrisome for; questionable;
        rais\w+ the possibility of; question of; presumed; (?:may|might|could) (?:be|represent|reflect)""",
    Assertion.NEGATED: r"""no; not(?! limited to); without; w/o; never; neither; nor; den(?:y|ies|ied|ying);
        negative for; neg for; -ve for; free (?:of|from); absence of; absent; lack of; rule[ds] out; exclude[ds];
        resolution of; resolved; \w+n't; fail(?:s|ed)? to (?:show|reveal|demonstrate); negatives; negative(?=:);
        (?:low|little) (?:suspicion|concern|probability) (?:for|of); doubt; unlikely(?: to be)?; rather than;
        argues? against; clear of; unremarkable for; nil; (?<=\) )none;
        inconsistent with; non-?diagnostic (?:of|for)""",
    Assertion.HYPOTHETICAL: rf"""{ADVICE_CUES}; {CONDITIONAL_CUES}; {RISK_CUES};
        (?:watch|monitor|observ)\w* (?:\w+ ){{0,2}}for; prevent\w*; avoid; prophylaxis (?:for|against); possibility of;
        (?:as.needed|prn|p\.r\.n\.?)(?: for)?; (?:may|might|can|could|would) (?:cause|lead to|result in|develop);
        (?:educated|counsell?ed|instructed|advised|teaching) (?:on|about|regarding);
        (?:look|assess|check|screen|eval|evaluat)\w* (?:\w+ ){{0,2}}for; rule out; r/o; exclude;
        work-?up for""",
    Assertion.HISTORICAL: rf"""(?:medical|surgical|social|past) (?:history|hx);
        history (?:is |was )?(?:also )?(?:of|(?:significant|notable|remarkable|positive) for|includ\w+); former;
        hx(?: of)?; h/o; pmhx?; pshx?; previous; prior; past; remote; old; chronic; chronically; long-?standing;
        status[ -]post; s/p; healed; survivor of; previously (?:had|diagnosed with|treated for); {_PAST_TIME};
        (?:medical problems|comorbidities) (?:includ\w+|of|such as)""",
    Assertion.RELATIVE: rf"""{_RELATIVE}s? (?:\w+ )?(?:had|has|have|died|with|suffered|suffers);
        {_RELATIVE}s? (?:was|were|is|are) (?:diagnosed|affected|known); family (?:medical )?(?:history|hx); fhx?""",
}
_FOLLOWING_CUES = {
    Assertion.POSSIBLE: rf"""(?:{_CANNOT}|not|isn't)(?: \w+){{0,2}} (?:excluded|ruled out); suspected; possible;
        likely; probable; should be considered""",
    Assertion.NEGATED: rf"""(?:not|no longer|\w+n't) (?:\w+ ){{0,2}}{_OBSERVATION_VERB}; ruled out; excluded; absent;
        unlikely; less likely; resolved; stopped; ceased; controlled; denied; negative(?! pressure)""",
    Assertion.HYPOTHETICAL: r"""risks?; precautions?; prophylaxis; ppx; protocol; prevention;
        (?:may|might|can|could|would) (?:\w+ )?(?:develop|occur|recur|result|ensue)""",
    Assertion.HISTORICAL: "history; by history",
    Assertion.RELATIVE: rf"in (?:his|her|the|a) (?:{_RELATIVE}|family)",
}
PRECEDING_CUE = re.compile(rf"(?<![\w/])(?=[a-z-])(?:{_build_named_groups(_PRECEDING_CUES)})")
_AUXILIARY_WORD = (
    "(?:is|are|was|were|has|have|had|been|now|also|since|completely|considered"
    "|felt|thought|to|be|appears|seems|essentially)"
)
# Between a concept and a following cue, allow the rest of the concept's name, list or site, and auxiliary verbs.
FOLLOWING_CUE = re.compile(
    r"(?: (?:physiology|signs?|or \w+(?: \w+)?|and \w+(?: \w+)?(?= (?:are|were|have|had|resolved)\b)"
    r"|(?:from|at|in|on the)(?: \w+){1,3}(?= (?:is|has|was) (?:not|no longer|\w* ?resolved)\b)))?"
    rf"[ :|(-]*(?:{_AUXILIARY_WORD} )*(?:{_build_named_groups(_FOLLOWING_CUES)})"
)
PAST_TIME = compile_cues(_PAST_TIME)
RECENT_TIME = compile_cues(
    r"""today; tonight; overnight; yesterday; last night; this (?:morning|afternoon|evening|am|pm|shift|admission);
    (?:minutes?|mins?|hours?|hrs?|\d+ ?h) ago; at \d\d?:?\d\d"""
)

CUE_KEYWORDS = frozenset(
    """no not t o n r without never neither nor deny denies denied denying negative negatives neg ve free absence absent
    lack out exclude excluded excludes resolution resolved fail fails failed suspicion concern probability doubt
    unlikely rather against clear unremarkable nil none false inconsistent nondiagnostic non less stopped ceased
    controlled if unless should case event risk risks for prevent prevents prevention preventing prevented avoid
    prophylaxis ppx possibility warned warning return call seek notify contact back complications needed prn may might
    can could would any educated counseled counselled instructed advised told asked encouraged knows
    teaching precaution precautions protocol family fh
    fhx mother father brother brothers sister sisters son sons daughter daughters aunt aunts uncle uncles grandmother
    grandfather grandparent grandparents sibling siblings wife husband cousin cousins parent parents nephew
    niece""".split()  # noqa: SIM905
)
"""Every negation, relative and hypothetical cue contains at least one of these words."""
