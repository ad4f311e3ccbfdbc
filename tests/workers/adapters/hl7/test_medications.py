"""Administrations, orders, pumps and transfusions, from HL7 to the dose that rules use."""

import pytest

from tests.support import hl7
from tests.support.parsing import parse_entry, parse_values
from tests.support.treatment import (
    InMemoryPatient,
    build_administration,
    build_pharmacy_message,
    build_pump_report,
    build_rxa,
)
from tocsin.domain.patients.facts import Medications, Results
from tocsin.domain.treatment.medications import list_current_medications

WEIGHT = hl7.build_results(-10, weight=80)
NOREPINEPHRINE = "Norepinephrine"
ORDER = "RXE||^Norepinephrine 4 mg/250 mL|0.3||mcg/kg/min"


@pytest.mark.parametrize(
    ("drug", "amount", "unit", "fields", "expected"),
    [
        ("NORepinephrine", 0.1, "mcg/kg/min", {}, 0.1),
        ("Noradrenaline", 8, "ug/min", {}, 0.1),
        ("Levophed", 0.48, "mg/hr", {}, 0.1),
        ("Noradrenalin", "0,1", "µg/(kg.min)", {}, 0.1),
        ("Adrenaline", 0.1, "ug.kg-1.min-1", {}, 0.1),
        ("Phenylephrine", 80, "43^mcg/min", {}, 0.1),
        ("DOPamine", 10, "265619^MDC_DIM_MICRO_G_PER_KG_PER_MIN^MDC", {}, 0.1),
        ("Vasopressin", 2.4, "units/hour", {}, 0.1),
        ("Vasopressin", 0.04, "[iU]/min", {}, 0.1),
        ("Metaraminol", 3.84, "mg/h", {}, 0.1),
        ("Angiotensin II", 10, "ng/kg/min", {}, 0.1),
        ("Norepinephrine 4 mg/250 mL (16 mcg/mL) in NaCl 0.9%", 30, "mL/hr", {}, 0.1),
        (NOREPINEPHRINE, 30, "mL/h", {"f13": 4, "f14": "mg", "f23": 250, "f24": "mL"}, 0.1),
        (NOREPINEPHRINE, 8, "mcg", {"f12": "M1"}, 0.1),
        (NOREPINEPHRINE, 4, "mg", {"f12": "8 mcg/min"}, 0.1),
        (NOREPINEPHRINE, 0.96, "mg", {"f4": hl7.format_time(120)}, 0.1),
        ("", 0.1, "mcg/kg/min", {"f5": "7512^^RXNORM"}, 0.1),
        ("Dobutamine", 5, "mcg/kg/min", {}, 0),
        ("Phenylephrine", 100, "mcg", {}, 0),
        ("Bupivacaine with epinephrine 2 mcg/mL epidural", 8, "mL/h", {}, 0),
        (NOREPINEPHRINE, 0.1, "mcg/kg/min", {"f20": "NA"}, 0),
        (NOREPINEPHRINE, 0.1, "mcg/kg/min", {"f9": "hold if MAP over 90"}, 0.1),
    ],
)
def test_an_administration_gives_its_norepinephrine_equivalent(drug, amount, unit, fields, expected):
    patient = InMemoryPatient(WEIGHT, build_administration(0, drug, amount, unit, order="O1", **fields))
    assert patient.get_dose(1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("amount", "unit", "fields", "reason"),
    [
        (400, "mcg/kg/min", {}, "impossible_value"),
        (-1, "mcg/min", {}, "impossible_value"),
        (5, "drops", {}, "unknown_unit"),
        (5, "units/h", {}, "unknown_unit"),
        (30, "mL/h", {}, "unknown_concentration"),
        (0.1, "mcg/kg/min", {"f3": hl7.format_time(60 * 24 * 365 * 50)}, "future_time"),
    ],
)
def test_an_unusable_rate_gives_a_notice_and_no_dose(amount, unit, fields, reason):
    payload = build_administration(0, NOREPINEPHRINE, amount, unit, **fields)
    assert (reason, "norepinephrine") in parse_entry(payload).notices
    assert InMemoryPatient(payload).get_dose(1) == 0


@pytest.mark.parametrize("kind", ["RDE^O11", "RGV^O15"])
def test_an_order_is_listed_and_starts_no_infusion(kind):
    segment = ORDER if kind == "RDE^O11" else "RXG|1|||^Norepinephrine 4 mg/250 mL|0.3||mcg/kg/min"
    (fact,) = parse_entry(build_pharmacy_message(kind, 0, segment, "RXR|IV", control="NW")).facts
    assert [(item.state, item.dose, item.route) for item in fact.medications] == [("ordered", "0.3 mcg/kg/min", "IV")]


@pytest.mark.parametrize(
    "stop",
    [
        build_administration(60, NOREPINEPHRINE, 0, order="O1"),
        build_administration(60, NOREPINEPHRINE, 0, order="another number"),
        build_administration(60, NOREPINEPHRINE, "", "", order="O1", f9="^Stopped"),
        build_administration(60, NOREPINEPHRINE, 0.2, order="O1", f20="Paused"),
        build_administration(0, NOREPINEPHRINE, 0.2, order="O1", sent=60, f4=hl7.format_time(60)),
        build_pharmacy_message("RDE^O11", 60, ORDER, control="DC"),
    ],
)
def test_each_form_of_a_stop_ends_the_infusion_in_either_order_of_arrival(stop):
    start = build_administration(0, NOREPINEPHRINE, 0.2, order="O1")
    for patient in (InMemoryPatient(start, stop), InMemoryPatient(stop, start)):
        assert (patient.get_dose(59), patient.get_dose(61)) == (0.2, 0)


def test_stopping_a_replaced_order_leaves_its_replacement_running():
    patient = InMemoryPatient(
        build_administration(0, NOREPINEPHRINE, 0.2, order="O1"),
        build_administration(30, NOREPINEPHRINE, 0.1, order="O2"),
        build_administration(35, NOREPINEPHRINE, 0, order="O1"),
        build_pharmacy_message("RDE^O11", 40, ORDER, control="DC"),
    )
    assert (patient.get_dose(45), patient.get_dose(30 + 25 * 60)) == (0.1, 0)


@pytest.mark.parametrize(
    ("amendment", "expected"),
    [
        ({"amount": 0.08, "f21": "U"}, 0.08),
        ({"amount": 0.8, "unit": "mcg/min", "f21": "U"}, 0.01),
        ({"amount": 0.8, "f21": "D"}, 0.05),
        ({"amount": 0.8, "f21": "U", "f20": "NA"}, 0.05),
        ({"amount": 0.8, "f21": "U", "f3": hl7.format_time(-5)}, 0.05),
    ],
)
def test_an_amendment_replaces_its_administration(amendment, expected):
    patient = InMemoryPatient(
        WEIGHT,
        build_administration(0, NOREPINEPHRINE, 0.05),
        build_administration(5, NOREPINEPHRINE, 0.8),
        build_administration(5, NOREPINEPHRINE, sent=20, **amendment),
    )
    assert patient.get_dose(20) == pytest.approx(expected)


def test_a_mixture_gives_its_drug_and_concentration_in_rxc():
    components = ("RXC|B|^Dextrose 5%|250|mL", "RXC|A|^Norepinephrine|4|mg")
    payload = build_pharmacy_message("RAS^O17", 0, *components, build_rxa(0, "Dextrose 5%", 30, "mL/h"))
    assert InMemoryPatient(WEIGHT, payload).get_dose(1) == pytest.approx(0.1)


def test_a_pump_and_the_record_are_not_summed_and_a_standby_pump_stops_nothing():
    patient = InMemoryPatient(
        WEIGHT,
        build_pump_report(0, flow=(30, "265266^MDC_DIM_MILLI_L_PER_HR^MDC"), concentration=(16, "264307^^MDC")),
        build_administration(20, NOREPINEPHRINE, 0.1),
        build_pump_report(40, dose_rate=(0.2, "ug/kg/min"), flow=(60, "mL/h")),
        build_pump_report(41, device="P2", status="not-infusing", dose_rate=(0.2, "ug/kg/min")),
        build_pump_report(60, status="not-infusing", dose_rate=(0.2, "ug/kg/min")),
    )
    assert [patient.get_dose(minutes) for minutes in (1, 21, 42, 61)] == [0.1, 0.1, 0.2, 0]


def test_a_pump_that_reports_every_minute_keeps_the_chart_small_and_other_drugs_are_listed():
    patient = InMemoryPatient(*(build_pump_report(minute, dose_rate=(0.1, "ug/kg/min")) for minute in range(120)))
    assert len(patient.get_chart().observations.samples["norepinephrine"]) == 8
    entry = parse_entry(build_pump_report(0, "Heparin", dose_rate=(1000, "units/h")))
    assert [(item.name, item.dose) for item in entry.facts[0].medications] == [("Heparin", "1000 U/h")]
    assert (len(entry.facts), entry.notices) == (1, [])


@pytest.mark.parametrize(
    ("kind", "segment", "expected"),
    [
        ("RAS^O17", build_rxa(0, "Packed Red Blood Cells", 350, "mL"), {"red_cells": 350}),
        ("RAS^O17", build_rxa(0, "PRBC", 150, "mL/h", f4=hl7.format_time(120)), {"red_cells": 300}),
        ("RAS^O17", build_rxa(0, "PRBC", 2, "units"), {"red_cells": 600}),
        ("RAS^O17", build_rxa(0, "Platelets in plasma", 1, "bag"), {"platelet_transfusion": 250}),
        ("RAS^O17", build_rxa(0, "Plasma-Lyte A", 500, "mL"), {}),
        ("BTS^O31", "BTX|1|W1|E0336^Red Blood Cells|||||1|280|mL|TX|F", {"red_cells": 280}),
        ("BTS^O31", "BTX|1|W1|^Fresh frozen plasma|||||2|||TX|F", {"plasma": 500}),
        ("BTS^O31", "BTX|1|W1|E0336^Red Blood Cells|||||1|280|mL|WA|F", {}),
    ],
)
def test_transfusions(kind, segment, expected):
    facts = parse_entry(build_pharmacy_message(kind, 0, segment)).facts
    values = {item.name: item.value for fact in facts if isinstance(fact, Results) for item in fact.observations}
    assert values == expected


@pytest.mark.parametrize(
    ("obx", "expected"),
    [
        ("NM|60985-9^^LN||13.6|cmH2O", {"cvp": pytest.approx(10, abs=0.01)}),
        ("NM|150087^MDC_PRESS_BLD_VEN_CENT_MEAN^MDC||9|266016", {"cvp": 9}),
        ("NM|8741-1^^LN||4.2|L/min", {"cardiac_output": 4.2}),
        ("NM|75919-1^^LN||2.1|L/min/m2", {"cardiac_index": 2.1}),
        ("NM|20077-4^^LN||8|cm[H2O]", {"peep": 8}),
        ("ST|20124-4^^LN||CPAP/PSV|", {"ventilation": 2}),
        ("ST|20124-4^^LN||BiPAP|", {"ventilation": 1}),
        ("ST|20124-4^^LN||Standby|", {"ventilation": 0}),
        ("ST|103747-2^^LN||Yes|", {"ventilation": 2}),
        ("ST|R1^RASS^L||-3 Moderate sedation|", {"rass": -3}),
        ("ST|R1^RASS Score^L||+1|", {"rass": 1}),
        ("NM|R2^RASS goal^L||-2|", {}),
        ("ST|99708-0^^LN||Hemodialysis|", {"dialysis": 1}),
        ("NM|99711-4^^LN||200|mL/min", {"dialysis": 1}),
        ("NM|N1^Norepinephrine^L||8|mcg/min", {"norepinephrine": 8}),
        ("NM|N2^Norepinephrine^L||400|pg/mL", {}),
        ("NM|9129-8^L Pleural #1^LN||500|mL", {"pleural_drain_output": 500}),
    ],
)
def test_flowsheet_rows(obx, expected):
    assert parse_values(hl7.build_oru(f"OBX||{obx}|||||F")) == expected


def test_the_medication_list_has_the_last_effective_event_of_each_order():
    payloads = (
        build_pharmacy_message("RDE^O11", 0, "RXE||^Cefazolin|2||g", order="C", control="NW"),
        build_pharmacy_message("RDE^O11", 0, "RXE||^Heparin|5000||units", order="H", control="NW"),
        build_administration(10, "Cefazolin", 2, "g", order="C"),
        build_administration(10, "Cefazolin", 1, "g", order="C", sent=15, f21="U"),
        build_pharmacy_message("RDE^O11", 16, "RXE||^Cefazolin|2||g", order="C", control="XO"),
        build_administration(20, "Heparin", 5000, "units", order="H"),
        build_administration(20, "Heparin", 5000, "units", order="H", sent=25, f21="D"),
    )
    facts = [fact for payload in payloads for fact in parse_entry(payload).facts if isinstance(fact, Medications)]
    medications = [(item.name, item.state, item.dose) for item in list_current_medications(reversed(facts), 0)]
    assert medications == [("Cefazolin", "given", "1 g"), ("Heparin", "ordered", "5000 units")]
