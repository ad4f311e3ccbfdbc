"""HL7 messages of an invented 40-bed unit, MICU, and a small second unit, CCU."""

import math
import random

from tests.support import hl7
from tests.support.treatment import build_administration

BED_COUNT = 40
SEPTIC_BED = 7
_FAMILY_NAMES = "Abara Bellweather Castellanos-Whitcombe Dunmore Eriksen Fairlie Grünwald Haddad Iwasaki O'Keefe"
_GIVEN_NAMES = "Ada Bruno Carmen Dmitri Eva"
_NAMES = [f"{family}^{given}" for given in _GIVEN_NAMES.split() for family in _FAMILY_NAMES.split()]
_NOISE = {"heart_rate": 8, "respiratory_rate": 2, "spo2": 2, "systolic_bp": 8, "temperature": 0.3}
_NOTES = (
    "Allergies: penicillin. Full code. Admitted with pneumonia. Tall, with arachnodactyly and ectopia lentis.",
    "Started norepinephrine overnight. Echo shows a pericardial effusion with tamponade.",
)


def build_admission(minutes, now, patient, location):
    """Sent at `now`, so that the sender's clock does not seem slow."""
    message = hl7.build_adt("A01", minutes, patient, location)
    return message.replace(hl7.format_time(minutes).encode(), hl7.format_time(now).encode(), 1)


def get_patient_id(number):
    return f"MRN{1000 + number}"


def _set_name(message, number):
    return message.replace(b"TEST^ONE", _NAMES[number - 1].encode())


def build_bed_results(number, minutes, now, **values):
    return _set_name(hl7.build_results(minutes, get_patient_id(number), now, **values), number)


def _build_vitals(rng, severity):
    return {
        name: round(
            normal + severity * (hl7.SEPTIC_VITALS[name] - normal) + rng.uniform(-1, 1) * _NOISE[name],
            1 if name == "temperature" else None,
        )
        for name, normal in hl7.NORMAL_VITALS.items()
    }


def build_unit_messages(now, hours):
    """Each bed has `hours` hourly sets of vitals. `SEPTIC_BED` also has results, treatment and notes."""
    rng, messages = random.Random(0), []
    locations = [*(f"MICU^{number}" for number in range(1, BED_COUNT + 1)), "CCU^1", "CCU^2"]
    for number, location in enumerate(locations, 1):
        messages.append(_set_name(build_admission(now - 60 * hours, now, get_patient_id(number), location), number))
        for hours_ago in reversed(range(hours)):
            vitals = _build_vitals(rng, math.exp(-hours_ago / 4) if number == SEPTIC_BED else 0)
            messages.append(build_bed_results(number, now - 60 * hours_ago - 5 - number, now, **vitals))
    patient = get_patient_id(SEPTIC_BED)
    septic_messages = (
        hl7.build_results(now - 50, patient, now, lactate=3.1, creatinine=1.4, wbc=17, platelets=140),
        build_administration(now - 45, "Norepinephrine", 0.08, patient=patient, sent=now),
        build_administration(now - 20, "Norepinephrine", 0.15, patient=patient, sent=now),
        build_administration(now - 40, "Meropenem", 1, "g", patient=patient, sent=now),
        *(hl7.build_note(text, now - 2 + index, patient, number=f"N{index}") for index, text in enumerate(_NOTES)),
    )
    return [*messages, *(_set_name(message, SEPTIC_BED) for message in septic_messages)]
