import pytest

from tests.support import hl7
from tests.support.parsing import parse_entry, parse_observations, parse_values
from tocsin.common.clock import ArrivalTime, format_iso
from tocsin.domain.patients.facts import Status
from tocsin_schemas.vocabulary import MEASURES


@pytest.mark.parametrize(
    ("name", "text", "unit", "value"),
    [
        ("temperature", "102.2", "[degF]^^UCUM", 39),
        ("temperature", "38,6", "ºC", 38.6),
        ("temperature", "101.3", "", 38.5),
        ("creatinine", "176.8", "µmol/L", 2),
        ("creatinine", "176.8", "μmol/l", 2),
        ("creatinine", "88.4", "", 1),
        ("creatinine", "88.4", "UMOLL", 1),
        ("lactate", "36", "mg/dL", 4),
        ("lactate", "+.9", "mmol/L", 0.9),
        ("potassium", "4.2", "mEq/L", 4.2),
        ("calcium", "5", "mEq/L", 10.02),
        ("glucose", "5.5", "mmol/L", 99.1),
        ("hemoglobin", "120", "g/L", 12),
        ("platelets", " 045 ", "10*9/L", 45),
        ("platelets", "45", "x10^9/L", 45),
        ("platelets", "45", "10\\S\\3/uL", 45),
        ("platelets", "45", "G/L", 45),
        ("platelets", "45", "K/uL", 45),
        ("platelets", "1,045,000", "/mm3", 1045),
        ("pao2", "8", "kPa", 60),
        ("crp", "12", "mg/dL", 120),
        ("spo2", "0.88", "1", 88),
        ("fio2", "0.4", "%", 40),
        ("hematocrit", "0.41", "L/L", 41),
        ("heart_rate", "80", "{beats}/min", 80),
        ("heart_rate", "80", "X7^beats per minute^L", 80),
        ("weight", "150", "[lb_av]", 68.04),
    ],
)
def test_values_are_converted_to_canonical_units(name, text, unit, value):
    assert parse_values(hl7.build_oru(hl7.build_obx(name, text, unit=unit))) == {name: pytest.approx(value, rel=0.002)}


@pytest.mark.parametrize(
    "measure", [measure for measure in MEASURES.values() if measure.loinc], ids=lambda measure: measure.name
)
def test_every_measure_is_parsed_in_its_canonical_unit(measure):
    obx = hl7.build_obx(measure.name, measure.labels[-1] if measure.labels else measure.max_value)
    assert parse_values(hl7.build_oru(obx, "SPM|1|||BLD")) == {measure.name: measure.max_value}


@pytest.mark.parametrize(
    ("name", "text", "unit", "reason"),
    [
        ("creatinine", "12", "", "missing_unit"),
        ("lactate", "3", "furlongs", "unknown_unit"),
        ("heart_rate", "80", "mmol/L", "unknown_unit"),
        ("temperature", "98.6", "Cel", "impossible_value"),
        ("systolic_bp", "-999", "mm[Hg]", "impossible_value"),
        ("platelets", "1,250", "10*9/L", "ambiguous_number"),
        *(("potassium", text, "mmol/L", "not_a_number") for text in ("HEMOLYZED", "NaN", "inf", '""', "1_0", "4.1.2")),
        *(("potassium", text, "mmol/L", "not_a_number") for text in ("<>^1", "^1^:^128", "^3^-^5")),
    ],
)
def test_invalid_value_is_dropped_and_the_others_are_used(name, text, unit, reason):
    payload = hl7.build_oru(hl7.build_obx(name, text, unit=unit), hl7.build_obx("spo2", 97))
    assert parse_values(payload) == {"spo2": 97}
    assert parse_entry(payload).notices == [(reason, name)]


@pytest.mark.parametrize(("mark", "value"), [(".", 1250), (",", 1.25)])
def test_decimal_mark_is_configurable_per_source(mark, value):
    payload = hl7.build_oru(hl7.build_obx("platelets", "1,250"))
    assert parse_values(payload, sources={"LAB": {"decimal_mark": mark}}) == {"platelets": value}


@pytest.mark.parametrize(
    ("text", "expected"), [(">200", (200, ">")), ("<^0.5", (0.5, "<")), ("=^90", (90, "")), ("^4", (4, ""))]
)
def test_comparators_are_kept(text, expected):
    (value,) = parse_observations(hl7.build_oru(hl7.build_obx("crp", text, f2="SN")))
    assert (value.value, value.comparator) == expected


@pytest.mark.parametrize("text", ["84/52", "84 / 52", "^84^/^52"])
def test_combined_blood_pressure_is_split(text):
    payload = hl7.build_oru(hl7.build_segment("OBX", f2="ST", f3="85354-9^^LN", f5=text, f6="mmHg"))
    assert parse_values(payload) == {"systolic_bp": 84, "diastolic_bp": 52}


def test_measures_are_matched_by_code_not_by_text():
    payload = hl7.build_oru(
        hl7.build_obx("heart_rate", 122, f3="PLS^Pulse^L^8867-4^^LN"),
        hl7.build_obx("heart_rate", 150, f3="FHR^Heart rate^L"),
        hl7.build_obx("spo2", 96, "R", f3="150456^MDC_PULS_OXIM_SAT_O2^MDC", unit="262688^MDC_DIM_PERCENT^MDC"),
        hl7.build_obx("respiratory_rate", 0, "R", f8="INV"),
    )
    assert parse_values(payload) == {"heart_rate": 122, "spo2": 96}


def test_repeated_values_in_one_message_are_both_kept():
    assert (
        len(
            {
                value.result_key
                for value in parse_observations(
                    hl7.build_oru(hl7.build_obx("potassium", 6.9), hl7.build_obx("potassium", 4.1))
                )
            }
        )
        == 2
    )


@pytest.mark.parametrize(
    ("obx_status", "obr_status", "status"),
    [("Prelim", "", Status.PRELIMINARY), ("", "P", Status.PRELIMINARY), ("", "", Status.FINAL)],
)
def test_status_is_read_from_a_word_or_inherited_from_obr(obx_status, obr_status, status):
    (value,) = parse_observations(
        hl7.build_message(
            hl7.build_msh(), hl7.build_pid(), hl7.build_obr(f25=obr_status), hl7.build_obx("potassium", 4, obx_status)
        )
    )
    assert value.status is status


def parse_observation_time(text, sent="20261231000000", arrival_time=None, **settings):
    payload = hl7.build_message(
        hl7.build_msh(sent=sent), hl7.build_pid(), hl7.build_obr(), hl7.build_obx("heart_rate", 70, f14=text)
    )
    (value,) = parse_observations(payload, arrival_time, timezone="America/New_York", **settings)
    return format_iso(value.time).removesuffix("+00:00"), *value.flags


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20260504120000-0330", ("2026-05-04T15:30:00",)),
        ("20260504120000.25+0000^S", ("2026-05-04T12:00:00.250000",)),
        ("2026-05-04T12:00:00Z", ("2026-05-04T12:00:00",)),
        ("202605041200", ("2026-05-04T16:00:00",)),
        ("202605032400", ("2026-05-04T04:00:00",)),
        ("2026050412", ("2026-05-04T16:00:00", "hour_precision")),
        ("20260502", ("2026-05-02T04:00:00", "day_precision")),
        ("20260504", ("2026-05-04T08:00:00",)),
        ("20261304120000", ("2026-05-04T08:00:00", "time_assumed")),
        ("20260308023000", ("2026-03-08T07:30:00", "uncertain_time")),
        ("20261101013000", ("2026-11-01T05:30:00", "uncertain_time")),
    ],
)
def test_event_time(text, expected):
    assert parse_observation_time(text) == expected


def test_missing_offset_falls_back_to_msh_7_then_source_timezone():
    assert parse_observation_time("202605041200", sent="20260504180000+0100") == ("2026-05-04T11:00:00",)
    assert parse_observation_time("202605041200", sources={"LAB": {"timezone": "Asia/Tokyo"}}) == (
        "2026-05-04T03:00:00",
    )


def test_ambiguous_local_time_is_resolved_by_arrival_time():
    second_occurrence = 1793514600
    assert (
        parse_observation_time("20261101013000", "20261101013000", ArrivalTime(second_occurrence + 60))[0]
        == "2026-11-01T06:30:00"
    )


def test_incorrect_bus_timestamp_drops_no_values():
    assert len(parse_observations(hl7.build_results(0, heart_rate=70), ArrivalTime(1_778_000))) == 1


def test_value_with_future_time_is_dropped():
    entry = parse_entry(hl7.build_oru(hl7.build_obx("heart_rate", 70, f14="20620504080000+0000")))
    assert entry.facts[0].observations == () and entry.notices == [("future_time", "heart_rate")]
