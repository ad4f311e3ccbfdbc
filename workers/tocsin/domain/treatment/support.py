"""Whether a patient is ventilated, sedated or on dialysis."""

import re
from itertools import pairwise

from tocsin.common.clock import DAY_S, HOUR_S
from tocsin.domain.measurements.answers import INTUBATED
from tocsin.domain.patients.annotations import get_active_diagnoses
from tocsin.domain.patients.chart import Chart, Observations
from tocsin.domain.patients.samples import find_latest
from tocsin.domain.treatment.infusions import InfusionTimeline

NOT_VENTILATED, NON_INVASIVE, INVASIVE = 0, 1, 2
SEDATIVES = ("propofol", "midazolam", "dexmedetomidine")
# These are also given for pain on a ward, where a reduced consciousness is an overdose and has to score.
_SEDATIVES_IF_VENTILATED = ("fentanyl", "remifentanil", "ketamine", "cisatracurium")
SEDATION_MEASUREMENTS = frozenset((*SEDATIVES, *_SEDATIVES_IF_VENTILATED, "rass", "ventilation", "peep"))
MAX_SETTING_AGE_S = 8 * HOUR_S
"""How long a ventilator setting or a RASS stays valid."""
_MAX_MODE_AGE_S = DAY_S
_SEDATION_WASHOUT_S = HOUR_S
# The values of one assessment are charted some minutes apart, in any order.
CHARTING_DELAY_S = 900
_DIALYSIS_EFFECT_S = 3 * DAY_S

# ICD-10, ICD-9-CM and SNOMED CT codes, without dots.
_DEPENDENCE_CODE = re.compile(r"Z992|Z49[0-3]\d?|V451[12]?|V56[0-8]|105502003|236435004|428937001|428982002|429075005")
_END_STAGE_CODE = re.compile(r"N186|5856|46177005")
_TRANSPLANT_CODE = re.compile(r"Z940|V420|T861\d?|161665007")
_DEPENDENCE_TEXT = re.compile(
    r"\b(?:dependen\w+ on|chronic|maintenance|long.term) (?:renal |peritoneal )?(?:ha?emo)?dialysis|dialysis.dependent",
    re.I,
)
_END_STAGE_TEXT = re.compile(r"\bES[RK][DF]\b|\bend.stage (?:renal|kidney)", re.I)
# "Stage 5 chronic kidney disease or end stage renal disease" is the wording of ICD-10's I12.0.
_QUALIFIED_TEXT = re.compile(
    r"\b(?:no|not|without|family|history|risk|or|pre|approaching|acute|rule out|r/o)\b|\?", re.I
)


def get_ventilation(observations: Observations, time: float) -> int:
    """The newest evidence at `time` decides: a mode, a PEEP, or an oxygen device or GCS that names a tube."""
    mode = find_latest(observations.samples.get("ventilation", []), time, _MAX_MODE_AGE_S)
    evidence = [(mode.time + CHARTING_DELAY_S, int(mode.value))] if mode else []
    if (peep := find_latest(observations.samples.get("peep", []), time, MAX_SETTING_AGE_S)) and peep.value:
        evidence.append((peep.time, NON_INVASIVE if mode and mode.value == NON_INVASIVE else INVASIVE))
    for name in ("supplemental_oxygen", "gcs", "gcs_verbal"):
        value = observations.latest.get(name)
        if value and INTUBATED in value.flags and 0 <= time - value.time <= MAX_SETTING_AGE_S:
            evidence.append((value.time, INVASIVE))
    return max(evidence)[1] if evidence else NOT_VENTILATED


def is_ventilated(observations: Observations, time: float) -> bool:
    """Whether the patient is invasively ventilated at `time`."""
    return get_ventilation(observations, time) == INVASIVE


def _is_infusing(observations: Observations, names: tuple[str, ...], time: float) -> bool:
    timelines = (InfusionTimeline(observations.samples[name]) for name in names if name in observations.samples)
    offsets = (0, CHARTING_DELAY_S, -_SEDATION_WASHOUT_S)
    return any(timeline.get_rate(time + offset) for timeline in timelines for offset in offsets)


def is_sedated(observations: Observations, time: float) -> bool:
    """Whether sedation explains a reduced consciousness at `time`. A low RASS alone may equally be a coma."""
    if _is_infusing(observations, SEDATIVES, time):
        return True
    if not (is_ventilated(observations, time) or is_ventilated(observations, time + CHARTING_DELAY_S)):
        return False
    rass = find_latest(observations.samples.get("rass", []), time + CHARTING_DELAY_S, MAX_SETTING_AGE_S)
    return bool(rass and rass.value < 0) or _is_infusing(observations, _SEDATIVES_IF_VENTILATED, time)


def is_on_chronic_dialysis(chart: Chart) -> bool:
    """End-stage disease stays coded after a transplant, whose function has to be monitored."""
    if not chart.annotations.diagnoses:
        return False
    diagnoses = get_active_diagnoses(chart.annotations, chart.encounter)
    codes = [diagnosis.code.replace(".", "").upper() for diagnosis in diagnoses]
    texts = [diagnosis.text for diagnosis in diagnoses if not _QUALIFIED_TEXT.search(diagnosis.text)]
    if any(map(_DEPENDENCE_CODE.fullmatch, codes)) or any(map(_DEPENDENCE_TEXT.search, texts)):
        return True
    is_end_stage = any(map(_END_STAGE_CODE.fullmatch, codes)) or any(map(_END_STAGE_TEXT.search, texts))
    return is_end_stage and not any(map(_TRANSPLANT_CODE.fullmatch, codes))


def has_recent_dialysis(chart: Chart, time: float) -> bool:
    """Whether dialysis ran within 3 days of `time`, so that creatinine follows the sessions and not the kidneys."""
    samples = chart.observations.samples.get("dialysis", [])
    # A session may be charted only at its start and its end.
    end_times = (later.time for earlier, later in pairwise(samples) if earlier.value)
    times = (*end_times, *(sample.time for sample in samples[-1:] if sample.value))
    return bool(times) and time - max(times) <= _DIALYSIS_EFFECT_S
