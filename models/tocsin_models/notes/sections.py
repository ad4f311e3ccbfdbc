"""The kinds of section in notes and reports, and the headings that name them."""

import re
from enum import StrEnum
from functools import lru_cache


class SectionKind(StrEnum):
    OTHER = "other"
    TITLE = "title"
    """The name, technique and comparison of an examination."""
    INDICATION = "indication"
    FINDINGS = "findings"
    IMPRESSION = "impression"
    ADDENDUM = "addendum"
    CONSENT = "consent"
    INSTRUCTIONS = "instructions"
    PRESENT_ILLNESS = "present_illness"
    PAST_HISTORY = "past_history"
    FAMILY_HISTORY = "family_history"
    SOCIAL_HISTORY = "social_history"
    ALLERGIES = "allergies"
    MEDICATIONS = "medications"
    HOME_MEDICATIONS = "home_medications"
    REVIEW_OF_SYSTEMS = "review_of_systems"
    EXAMINATION = "examination"
    RESULTS = "results"
    PROCEDURE = "procedure"
    COMPLICATIONS = "complications"
    PLAN = "plan"
    CODE_STATUS = "code_status"


_HISTORY = "(?:history|histories|hx|h/o)"
_AND = "(?: and | ?[/&,] ?| )"
_SPECIALTY = r"(?:medical|med|surgical|surg|psychiatric|cardiac|ocular|obstetric\w*|gyn\w*|oncolog\w+|birth|health)"
_DIAGNOSIS = "(?:diagnos[ie]s|dx)"
_OPERATION = "(?:the )?(?:operative |surgical )?(?:procedure|operation|surgery)s?"
_STUDY = "(?:the |this )?(?:exam|examination|study|scan|test|imaging|request|order)"
_MEDICATIONS = "(?:medications?|meds|medicines|prescriptions)"
_PERIOD = r"(?:the )?(?:(?:past|last|previous|prior) )?(?:\d+|twenty[ -]four)[ -]?(?:h|hrs?|hours?|days?)"
ORIGINAL_TEXT_HEADING = (
    r"(?:original|initial|previous|prior|final) (?:report|note|text|dictation|interpretation)(?: \w+)?"
    r"|(?:end(?: of)? addend(?:um|a)|addend(?:um|a) ends?)(?: \d+)?"
)
# The first kind with a pattern that matches the whole heading applies. Patterns are separated by semicolons.
_HEADING_PATTERNS = {
    SectionKind.ADDENDUM: r"""(?:(?:begin|start)(?: of)? |\w+ )?addend(?:um|a)(?! ends?)(?: begins?| report| note)?;
        (?:addended|amended|corrected) (?:report|note); amendment; correction""",
    SectionKind.PRESENT_ILLNESS: rf"""{_HISTORY} of (?:the )?(?:present|current)(?:ing)? \w+; hpi; hpc; cc; subjective;
        (?:chief|presenting) (?:complaint|concern|problem)s?; present illness; presentation; {_HISTORY};
        (?:interval|interim|recent) {_HISTORY}; {_HISTORY} and physical; (?:[\w-]+ ){{0,2}}course; situation;
        reason for (?:\w+ )?(?:admission|consult|consultation|visit|transfer|call); overnight; today;
        (?:current|clinical) (?:status|condition); problem list;
        (?:(?:{_PERIOD}|overnight|interval|acute|recent|major|key|new|today's|shift) )?(?:events?|updates?);
        (?:events?|updates?|changes|{_HISTORY}|summary) (?:of|in|over|from|during|for) (?:{_PERIOD}|the (?:\w+ )?\w+);
        events (?:overnight|today|since .+); (?:over |in )?{_PERIOD}(?: summary)?;
        (?:past|last) (?:night|shift|day|hour);
        (?:(?:hospital|icu|post-?op\w*) day|day|pod|hd) ?#?\d+; (?:progress|nursing|event) notes?""",
    SectionKind.FAMILY_HISTORY: rf"""(?:past )?family(?:{_AND}(?:{_SPECIALTY}|social))* {_HISTORY}; fhx?; fmhx?;
        fam hx; family background;
        (?:(?:maternal|paternal) )?(?:mother|father|brother|sister|sibling|grand(?:mother|father|parent))s?""",
    SectionKind.SOCIAL_HISTORY: rf"(?:past )?(?:social|personal)(?:{_AND}\w+)? {_HISTORY}; shx; soc hx; habits",
    SectionKind.PAST_HISTORY: rf"""(?:past|previous|prior) {_HISTORY}; p[ms]hx?; comorbidities; co-morbidities;
        (?:(?:past|previous|prior) )?{_SPECIALTY}(?:,?{_AND}(?:{_SPECIALTY}|family|social))* {_HISTORY};
        (?:past|previous|prior) (?:{_SPECIALTY} )?(?:illness(?:es)?|problems|surgeries|operations|procedures);
        (?:past|previous|prior) (?:medical|surgical|admissions|hospitali[sz]ations|diagnoses);
        (?:resolved|inactive) (?:hospital )?problems""",
    SectionKind.INDICATION: rf"""(?:clinical )?indications?(?: for .+)?; reasons? for (?:{_STUDY}|{_OPERATION});
        reason for referral; (?:{_STUDY}|{_OPERATION}) (?:reason|indication)s?;
        reason; clinical; signs and symptoms;
        clinical (?:{_HISTORY}|info|information|details|data|question|statement|context|concern|notes?);
        (?:referral |diagnostic )?question; (?:pre-? ?(?:op|operative|procedure)|referring|order\w*) {_DIAGNOSIS}""",
    SectionKind.TITLE: rf"""{_STUDY} (?:type|title|name|description|performed|requested|ordered); study; title;
        (?:type|name) of {_STUDY}; comparisons?(?: stud(?:y|ies)| exams?| films?)?; protocol; views""",
    SectionKind.PLAN: rf"""(?:assessment|impression)s?{_AND}(?:plan|recommendation)s?; a ?[/&] ?p; disposition; dispo;
        (?:(?:treatment|care|post-?op\w*|discharge|today's) )?plans?(?: of care| for today)?; recommendations?;
        follow[ -]?up; to do""",
    SectionKind.IMPRESSION: rf"""(?:(?:final|overall|clinical|diagnostic|radiologist'?s?) )?impressions?; imp;
        conclusions?; opinion; interpretation; summary(?: of findings)?; assessment; medical decision making; mdm;
        (?:(?:final|discharge|principal|primary|secondary|admi\w+|working|patholog\w+) )?{_DIAGNOSIS};
        post-? ?(?:op|operative|procedure) {_DIAGNOSIS};
        (?:active|current|acute|today's) (?:hospital )?(?:problem|issue)s?(?: list)?""",
    SectionKind.FINDINGS: r"""(?:(?:operative|intra-?operative|gross|major|key|critical|imaging) )?findings?;
        report(?: text)?; result; observations; description of findings""",
    SectionKind.CONSENT: r"""(?:informed |procedure |surgical )?consent(?: discussion| obtained| form)?;
        (?:(?:potential|possible|material|specific|serious) )?risks(?: (?:discussed|explained|include|of .+))?;
        risks,? (?:and )?(?:benefits|complications)(?:,? and alternatives)?(?: discussed)?;
        (?:potential|possible) complications""",
    SectionKind.INSTRUCTIONS: r"""(?:\w+ )?precautions; (?:(?:discharge|patient|follow[ -]?up) )?instructions;
        warning signs; when to (?:call|seek|return).*; reasons to (?:call|return); patient education""",
    SectionKind.ALLERGIES: r"""(?:(?:drug|medication|food|known|current) )?allerg(?:y|ies)(?: list| status| to \w+)?;
        allergy history; (?:drug )?intolerances?; adverse (?:drug )?reactions?; adrs?""",
    SectionKind.HOME_MEDICATIONS: rf"""(?:home|outpatient|pre-?admission|prior to admission|admission) {_MEDICATIONS};
        {_MEDICATIONS} (?:at home|(?:on|at|prior to|before) admission); (?:medication|drug) {_HISTORY}""",
    SectionKind.MEDICATIONS: rf"""(?:(?:current|active|inpatient|scheduled|prn|discharge) ){{0,2}}{_MEDICATIONS};
        {_MEDICATIONS} (?:list|(?:on|at) discharge); (?:continuous )?infusions; drips""",
    SectionKind.REVIEW_OF_SYSTEMS: "review of (?:systems|symptoms); systems? review; ros",
    SectionKind.EXAMINATION: r"""(?:(?:physical|clinical|general|gen|neuro\w*|mental status) )?exam(?:ination)?;
        on examination; o/e; objective; physical(?: findings)?; vitals?(?: signs)?""",
    SectionKind.RESULTS: r"""(?:lab|labs|laboratory|diagnostic|test)(?: data| results| studies| values| findings)?;
        results; data; imaging(?: studies| results)?; radiology; studies; investigations; microbiology""",
    SectionKind.PROCEDURE: rf"""{_OPERATION}(?: performed| done| note| details?| in detail| description)?; technique;
        (?:description|details|title|name) of {_OPERATION}; operative (?:note|technique|report)""",
    SectionKind.COMPLICATIONS: r"(?:(?:immediate|intra-?op\w*|post-?op\w*) )?complications?; adverse events?",
    SectionKind.CODE_STATUS: "(?:code|resuscitation) status; goals of care; advance directives?",
}
_HEADING = re.compile(
    "(?:(?:his|her|the|patient'?s?|brief|relevant|pertinent|significant|other|additional|icu|hospital|daily"
    "|attending|physician|resident) ){0,2}(?:"
    + "|".join(
        f"(?P<{kind.name}>{'|'.join(pattern.strip() for pattern in patterns.split(';'))})"
        for kind, patterns in _HEADING_PATTERNS.items()
    )
    + ")(?: (?:is |are )?(?:significant for|notable for|includes?|reviewed))?"
)
_QUALIFIER = re.compile(r" ?\([^()]*\)")
_CONJUNCTION = re.compile(" and | ?[/&,] ?")


@lru_cache(4096)
def classify_heading(heading: str) -> SectionKind:
    """Return the kind that the whole of `heading` names, so "family meeting" is not a family history."""
    name = " ".join(_QUALIFIER.sub("", heading.lower()).replace("_", " ").split())
    if re.fullmatch(ORIGINAL_TEXT_HEADING, name):
        return SectionKind.FINDINGS
    if match := _HEADING.fullmatch(name):
        return SectionKind[str(match.lastgroup)]
    kinds = [classify_heading(part) for part in parts] if len(parts := _CONJUNCTION.split(name)) > 1 else []
    if SectionKind.ALLERGIES in kinds[:1] and SectionKind.MEDICATIONS not in kinds:
        return SectionKind.ALLERGIES
    if not kinds or SectionKind.OTHER in kinds:
        return SectionKind.OTHER
    # "History/indication" is an indication, and "indications and findings" has findings.
    return SectionKind.INDICATION if {*kinds} == {SectionKind.INDICATION, SectionKind.PRESENT_ILLNESS} else kinds[-1]
