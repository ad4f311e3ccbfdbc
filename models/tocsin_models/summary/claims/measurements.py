"""Claims about the value of a laboratory test, a vital sign or a ventilator setting."""

import re

from tocsin_models.notes.sentences import Sentence
from tocsin_models.summary.claims.claim import Claim, State, find_clause, is_past_clause, split_clauses
from tocsin_models.summary.claims.tokens import parse_number
from tocsin_models.summary.prefilter import Prefilter

_NAMES = {
    "creatinine": r"creatinine(?! clearance| kinase)|creat|s?cr",
    "urea": r"bun|urea",
    "potassium": r"potassium|k\+?",
    "sodium": r"sodium|na\+?",
    "magnesium": r"magnesium",
    "bicarbonate": r"bicarb(?:onate)?|hco3",
    "glucose": r"glucose|blood sugar",
    "lactate": r"lactate|lactic acid",
    "ph": r"ph",
    "hemoglobin": r"ha?emoglobin(?! a1c)|hgb|hb",
    "hematocrit": r"ha?ematocrit|hct",
    "platelets": r"platelets?|plts?",
    "leukocytes": r"wbc|wcc|white (?:blood )?(?:cell )?count",
    "inr": r"inr",
    "ptt": r"a?ptt",
    "fibrinogen": r"fibrinogen",
    "troponin": r"trop(?:onin)?(?:[- ][it])?",
    "ck": r"cp?k|creatine kinase",
    "bnp": r"(?:nt-?pro-?)?bnp",
    "bilirubin": r"bili(?:rubin)?",
    "ast": r"ast",
    "alt": r"alt",
    "lipase": r"lipase",
    "ammonia": r"ammonia",
    "crp": r"crp",
    "procalcitonin": r"procalcitonin",
    "temperature": r"temp(?:erature)?|tmax",
    "heart_rate": r"hr|heart rate|pulse",
    "blood_pressure": r"bp|blood pressure",
    "map": r"map",
    "cvp": r"cvp",
    "icp": r"icp",
    "cardiac_index": r"cardiac index|ci",
    "ejection_fraction": r"(?:lv)?ef|ejection fraction",
    "respiratory_rate": r"rr|respiratory rate",
    "saturation": r"spo2|sats?|saturations?",
    "fio2": r"fio2",
    "peep": r"peep",
    "gcs": r"gcs",
    "weight": r"weight",
    "urine_output": r"urine output|uop?",
    "drain_output": r"(?:chest tube|drain) output",
}
MEASUREMENT_NAME = "|".join(_NAMES.values())
_LINK = (
    r"(?:is|was|are|were|of|at|to|now|today|this|morning|am|has|have|had|count|level|still|only|further|back|up|down"
    r"|remains?|stable|rose|risen|rising|fell|fallen|falling|\w+creas\w+|improv\w+|dropp\w+|climb\w+|trend\w+"
    r"|recover\w+|elevated|low|high)"
)
_NUMBER = r"[<>]?\d+(?:[.,]\d+)*"
_MEASUREMENT = re.compile(
    rf"(?<![\w/])(?=[a-z])(?:{'|'.join(f'(?P<{name}>{pattern})' for name, pattern in _NAMES.items())})(?![\w/])"
)
_PREFILTER = Prefilter([MEASUREMENT_NAME])
_VALUE = re.compile(
    rf"[ :=]+(?:{_LINK} ){{0,5}}(?:from {_NUMBER}\S* (?:\S+ )?to )?(?:{_NUMBER} ?(?:-+>|→) ?)*({_NUMBER})"
    r"(?![\d.,]* ?(?:meq|units?|mg|g)\b(?!/))"
)
_NOT_CURRENT = re.compile(r"\b(?:goal|target|aim|keep|maintain|if|for|when|baseline|peak|nadir|max\w*|hold)\b")


def extract_measurement_claims(sentence: Sentence) -> list[Claim]:
    text, claims = sentence.text.lower(), list[Claim]()
    if not re.search(r"\d", text) or not _PREFILTER.has_match(text):
        return claims
    for name in _MEASUREMENT.finditer(text):
        if not (value := _VALUE.match(text, name.end())):
            continue
        clause = find_clause(split_clauses(text), name.start())
        if not _NOT_CURRENT.search(text, max(clause.start, name.start() - 20), name.start()):
            is_past = is_past_clause(sentence, clause)
            claims.append(
                Claim(str(name.lastgroup), State.MEASURED, parse_number(value[1]), is_past=is_past, clause=clause)
            )
    return claims
