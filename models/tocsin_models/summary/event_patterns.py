"""The wordings of major events. Patterns match lower-case text, and are separated by semicolons."""

import re
from typing import NamedTuple

from tocsin_models.notes.lexicon import load_lexicon
from tocsin_models.summary.claims.measurements import MEASUREMENT_NAME
from tocsin_models.summary.prefilter import Prefilter, remove_word_boundaries


class EventType(NamedTuple):
    pattern: str
    exclusion: str = ""
    """A clause that matches this does not report the event."""
    sentence_exclusion: str = ""
    """Likewise for the whole sentence."""
    is_lasting: bool = False
    """A diagnosis or an organ support, which later notes keep naming. Only its onset is an event."""
    has_subtypes: bool = False
    """Each wording is a different event, as a leak and a dehiscence are."""
    has_synonyms_only: bool = False
    """All wordings name the same state, so a new wording is no evidence of a new event."""
    is_fallback: bool = False
    """Applies only to a sentence that reports no other event."""
    conditions: tuple[str, ...] = ()
    """The entries of the complications lexicon whose terms also report the event."""


# "OR" is the operating room only where the conjunction would not fit.
_OR = r"or(?= (?:for|with|at|on|to|after|overnight|today|emergent\w*|urgent\w*|this|last|x|by|and|again)\b|[^\w ]|$)"
_THEATRE = rf"(?:the )?(?:{_OR}|o\.r|operating (?:room|theat\w+|suite)|theat(?:re|er)s?|surgery)"
_BLOOD = r"(?:p?rbcs?|(?:packed )?(?:red )?(?:blood )?cells|blood)"
_EXTREME = (
    r"(?:peak(?:ed|ing)?|nadir(?:ed)?|max(?:imum|imal|ed)?|highest|lowest|(?:topped|bottomed) out|as (?:high|low) as"
    r"|a (?:high|low) of)"
)

EVENT_TYPES = {
    "arrest": EventType(
        r"""(?:cardiac|cardio-?(?:pulmonary|respiratory)|respiratory|v-?fib|vf|vt|pea|asystolic|brady\w*) arrest;
        arrest(?:s|ed)?; code blue; coded; cpr; chest compressions; rosc; return of (?:spontaneous )?circulation;
        asystole; pulseless (?:vt|ventricular|electrical); ventricular fibrillation; v-?fib; vf; pea(?![- ]size);
        lost (?:a |his |her )?(?:pulses?|output); (?:became|found|went) pulseless; defibrillated; ohca; acls;
        cardiopulmonary resuscitation""",
        r"cardiopleg|circulatory arrest|hypothermic|(?:sinus|growth|maturation|of) arrest|arrest of|police|induc"
        r"|arrested (?:the|with|in diastole)|(?:heart|bleeding) was arrested|(?:not )?for cpr|wants?|wish|training",
        r"stained|coded as|billing",
        conditions=("cardiac_arrest",),
    ),
    "return to surgery": EventType(
        rf"""(?:back|return\w*|re-?admitted) (?:\w+ )?to {_THEATRE}; take-?back; rtor;
        (?:taken|brought|went) back (?:\w+ )?for (?:\w+ )?(?:wash-?out|\w+tomy|ex[- ]?lap|explor\w+);
        to {_THEATRE} again; (?:second|third|another) (?:trip to {_THEATRE}|operation);
        (?:mediastinal|surgical|operative) exploration; re-?explor\w+; re-?operat\w+;
        re-?(?:do )?(?:sterno|laparo|thoraco|cranio)tomy; re-?look;
        second[- ]look (?:lap|op|surg)\w+;
        (?:chest|sternum|abdomen|wound) (?:was )?re-?opened; re-?open\w* (?:of )?(?:the |his |her )?(?:chest|abdomen);
        (?:emergen\w+|urgent\w*) (?:\w+ ){{0,2}}(?:surgery|operation|exploration|\w+otomy|\w+ectomy|ex-?lap|repair);
        (?:emergent|urgent)ly (?:\w+ )?to {_THEATRE}; to {_THEATRE} (?:emergent|urgent)ly; wash-?out (?:in|of);
        (?:surgical|operative|mediastinal|sternal|abdominal) (?:wash-?out|revision)""",
        r"contrast",
        r"\b(?:placed|prepped|positioned|supine|consent was)\b",
    ),
    "bleeding": EventType(
        rf"""ha?emorrhag(?:e|es|ed|ing|ic shock); (?:re-?)?bleed(?:s|ing)?; (?:re-?)?bled; [ul]?gib; exsanguinating;
        ha?ematemesis; mela?ena; ha?ematochezia; brbpr; coffee[- ]ground; ha?emo(?:thorax|peritoneum|pericardium);
        (?:massive|large[- ]volume|frank) ha?emoptysis; massive transfusion; mtp (?:was )?(?:activ|call|initi)\w+;
        (?:retroperitoneal|subdural|epidural|expanding|large) (?:\w+ )?ha?ematoma; active extravasation;
        (?:[2-9]|\d\d|two|three|four|five|six) ?(?:u|units?) (?:of )?{_BLOOD}""",
        r"minimal|minor|scant|trace|slight|mild|small amount|some bleed|little|oozing|cauter|ha?emostasis|menstrual"
        r"|bleeding (?:time|points?|vessels?|disorder|diathesis|tendenc|edges|bone|was controlled|has stopped|stopped)"
        r"|gum|gingiv|conjunctiv|retinal|splinter|easy|easily|cross-?match|on hold|available"
        r"|back[- ]?ble|bleeding areas?|small area|well controlled|cancellous|fulgurat|source of bleeding",
        r"esmarch|tourniquet",
        conditions=("bleeding",),
    ),
    "dialysis": EventType(
        r"""(?:ha?emo)?dialy(?:sis|[sz]ed); c?rrt; cvvh\w*; ha?emo(?:dia)?filtration; renal replacement; sled;
        on the filter; ihd (?:was )?start\w+; (?:run|session) of i?hd;
        (?:start|initiat|commenc|requir|beg[aiu]n|urgent|emergen|first)\w* (?:\w+ )?hd(?! ?#?\d| stable);
        hd (?:was )?(?:start\w+|initiated|session)""",
        r"dialysis (?:catheter|line|access|nurse|unit|educat|teach|class)",
        is_lasting=True,
        has_synonyms_only=True,
    ),
    "intubation": EventType(
        r"""re-?(?:in)?tub(?:at\w+|ed); failed (?:\w+ )?extubation; (?:had to be|needed to be) (?:\w+ ){0,2}intubated;
        (?:emergent|urgent)\w* intubat\w+; intubated (?:emergently|urgently);
        intubated for (?:\w+ ){0,2}(?:failure|hypox\w+|airway|distress); self-?extubat\w+; unplanned extubation;
        cricothyro\w+; emergen\w+ (?:trach\w*|airway)"""
    ),
    "stroke": EventType(
        r"""(?<!heat )stroke(?! volume| work| team| scale| index); cva(?! tender); ich; sah;
        (?:mca|aca|pca|cerebral|cerebellar|pontine|thalamic|brain ?stem|watershed) (?:\w+ ){0,2}infarct\w*;
        (?:lacunar|embolic|cortical|frontal|parietal|occipital|temporal|hemispheric) (?:\w+ )?infarct\w*""",
        is_lasting=True,
        conditions=("stroke",),
    ),
    "myocardial infarction": EventType(
        r"n?stemi; myocardial infarct\w*; mi(?!\.\w); stent thrombosis",
        is_lasting=True,
        conditions=("myocardial_infarction",),
    ),
    "pulmonary embolism": EventType(
        r"""pulmonary (?:thrombo)?embol\w+;
        (?:saddle|(?:sub)?massive|bilateral|(?:sub)?segmental|acute) (?:pes?(?! tube)|embol\w+);
        (?:shows?|showed|reveal\w+|confirm\w+|positive for|found) (?:an? )?pe""",
        conditions=("pulmonary_embolism",),
        is_lasting=True,
    ),
    "tamponade": EventType(
        r"tamponade; pericardiocentesis", r"balloon|oil|gas", is_lasting=True, conditions=("tamponade",)
    ),
    "pneumothorax": EventType(
        r"pneumothorax; ptx", r"small|tiny|trace|minimal|resolv|improv", is_lasting=True, conditions=("pneumothorax",)
    ),
    "shock": EventType(
        r"""(?:septic|cardiogenic|vasoplegic|distributive|obstructive|hypovola?emic|refractory|anaphylactic|in) shock;
        anaphylaxis""",
        is_lasting=True,
        has_subtypes=True,
    ),
    "mechanical support": EventType(
        r"ecmo; ecls; impella; iabp; balloon pump; [lr]vad", is_lasting=True, has_subtypes=True
    ),
    "arrhythmia": EventType(
        r"""cardiover(?:ted|sion); torsades?; (?<!non-)sustained (?:vt|ventricular tachycardia); vt storm;
        (?:complete|third[- ]degree) (?:heart|av) block; chb; a?icd (?:fired|shock\w*|discharg\w+);
        shocked (?:x ?\d|once|twice|\w+ times|for|out of)"""
    ),
    "atrial fibrillation": EventType(
        r"new(?:[- ]onset)? (?:atrial fibrillation|a-?fib|af); (?:atrial fibrillation|a-?fib|af) (?:with|w/) rvr",
        is_lasting=True,
        has_synonyms_only=True,
    ),
    "seizure": EventType(
        r"seizures?(?! disorder| prophyl| precaution| med|[- ]free); seized; status epilepticus; convulsions?"
        r"; gtcs?; ncse",
        r"anti-?seizure",
        is_lasting=True,
    ),
    "surgical complication": EventType(
        r"""anastomotic leak; (?:bowel|intestinal|gastric|colonic|o?esophageal|duodenal) perforation; pneumoperitoneum;
        perforated (?:bowel|viscus|ulcer|colon); (?:mesenteric|bowel|limb) ischa?emia; ischa?emic (?:bowel|limb|leg);
        dehisc(?:ence|ed); eviscerat\w+; mediastinitis; compartment syndrome;
        aortic (?:dissection|rupture); type [ab] dissection""",
        sentence_exclusion=r"insuffl|co2|veress|trocar|laparoscop|pneumoperitoneum was",
        conditions=("aortic_dissection", "pneumoperitoneum"),
        is_lasting=True,
        has_subtypes=True,
    ),
    "bloodstream infection": EventType(
        r"bactera?emia; (?:fung|candid)a?emia; blood cultures? (?:\w+ ){0,2}(?:grew|growing|positive)",
        r"contaminant|no growth",
        is_lasting=True,
    ),
    "drug reaction": EventType(
        r"""heparin[- ]induced thrombocytopa?enia; hitt? (?:is |was )?(?:confirmed|positive);
        (?:sra|pf4) (?:is |was )?positive; (?:c/w|consistent with) hitt?""",
        is_lasting=True,
        has_synonyms_only=True,
    ),
    # Whatever the diagnosis is called, these words report that it needed an emergency response.
    "emergency": EventType(
        r"""emergent(?:ly)?; crash(?:ed|ing); rapid response; (?:rrt|met|code \w+) (?:was )?(?:called|activated);
        life-threatening; peri-?arrest; in extremis; bagged;
        acute(?:ly)? (?:decompensat|deteriorat)(?:ed|ion)(?! heart)""",
        r"non-?emergent|\b(?:car|vehicle|bike|specimen)\b",
        is_fallback=True,
    ),
    "peak": EventType(
        rf"""(?:{MEASUREMENT_NAME})\W+(?:[a-z]+ ){{0,3}}{_EXTREME}(?=\D{{1,16}}\d);
        {_EXTREME} (?:[a-z]+ )?(?:{MEASUREMENT_NAME})(?=\D{{1,24}}\d); (?:peaked|nadired) at(?= \d)""",
        r"airway|velocity|gradient|heart rate|\bhr\b|temp|tmax|\bpeep|saturation|weight",
    ),
}
_ALTERNATIONS = {
    name: "|".join(pattern.strip() for pattern in event_type.pattern.split(";"))
    for name, event_type in EVENT_TYPES.items()
}
_EVENT_NAMES = list(EVENT_TYPES)
_EVENT_PATTERN = re.compile(
    r"(?<![\w/])(?=\w)(?:"
    + "|".join(f"(?P<event_{index}>{pattern})" for index, pattern in enumerate(_ALTERNATIONS.values()))
    + r")(?!\w)"
)
_LEXICON_ENTRIES = [
    (name, load_lexicon()[condition]) for name, event_type in EVENT_TYPES.items() for condition in event_type.conditions
]
_TERM_PREFILTER = Prefilter(
    [*_ALTERNATIONS.values(), *(remove_word_boundaries(entry.terms) for _, entry in _LEXICON_ENTRIES)]
)
_ABBREVIATION_PREFILTER = Prefilter(remove_word_boundaries(entry.abbreviations) for _, entry in _LEXICON_ENTRIES)


def find_event_matches(text: str, lower_text: str) -> list[tuple[str, re.Match[str]]]:
    """Return each wording of an event with the name of its type. Those of a fallback type come last."""
    if not _TERM_PREFILTER.has_match(lower_text) and not _ABBREVIATION_PREFILTER.has_match(text):
        return []
    matches, fallback_matches = list[tuple[str, re.Match[str]]](), list[tuple[str, re.Match[str]]]()
    for own_match in _EVENT_PATTERN.finditer(lower_text):
        name = _EVENT_NAMES[int(str(own_match.lastgroup).removeprefix("event_"))]
        (fallback_matches if EVENT_TYPES[name].is_fallback else matches).append((name, own_match))
    for name, entry in _LEXICON_ENTRIES:
        match = entry.terms.search(lower_text) or entry.abbreviations.search(text)
        if (
            match
            and all(other.end() <= match.start() or match.end() <= other.start() for _, other in matches)
            and not entry.benign.search(lower_text)
        ):
            matches.append((name, match))
    return matches + fallback_matches
