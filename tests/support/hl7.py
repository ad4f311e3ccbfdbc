"""Builds HL7 messages for tests. Times are minutes after 2026-05-04 08:00 UTC."""

from datetime import UTC, datetime, timedelta

from tocsin_schemas.vocabulary import MEASURES

START = datetime(2026, 5, 4, 8, tzinfo=UTC)
NORMAL_VITALS = {"heart_rate": 72, "respiratory_rate": 14, "spo2": 98, "systolic_bp": 122, "temperature": 36.8}
SEPTIC_VITALS = {"heart_rate": 135, "respiratory_rate": 32, "spo2": 90, "systolic_bp": 82, "temperature": 39.6}


def get_time(minutes):
    return START + timedelta(minutes=minutes)


def format_time(minutes):
    return f"{get_time(minutes):%Y%m%d%H%M%S}+0000"


def build_segment(name, **fields):
    """For example, `build_segment("PV1", f3="ICU")` sets PV1-3 to ICU."""
    values_by_number = {int(key[1:]): str(value) for key, value in fields.items()}
    field_numbers = range(1, max(values_by_number, default=0) + 1)
    return "|".join([name, *(values_by_number.get(field_number, "") for field_number in field_numbers)])


def build_msh(kind="ORU^R01", minutes=0, source="LAB", processing="P", charset="", sent=None):
    sent = format_time(minutes) if sent is None else sent
    return f"MSH|^~\\&|{source}|GH|TOCSIN||{sent}||{kind}|c{minutes}|{processing}|2.5.1||||||{charset}"


def build_pid(patient="1", born="19550203", **fields):
    return build_segment(
        "PID", **{"f1": 1, "f3": f"{patient}^^^GH^MR", "f5": "TEST^ONE", "f7": born, "f8": "F", **fields}
    )


def build_obx(name, value, status="F", unit=None, **fields):
    measure = MEASURES[name]
    unit = measure.unit if unit is None else unit
    return build_segment(
        "OBX", **{"f2": "NM", "f3": f"{measure.loinc[0]}^^LN", "f5": value, "f6": unit, "f11": status, **fields}
    )


def build_obr(minutes=0, order="A1", **fields):
    return build_segment("OBR", **{"f3": order, "f4": "PANEL", "f7": format_time(minutes), **fields})


def build_message(*segments):
    return "\r".join(segments).encode()


def build_oru(*segments, minutes=0, patient="1"):
    return build_message(build_msh(minutes=minutes), build_pid(patient), build_obr(minutes), *segments)


def build_results(minutes, patient="1", sent=None, status="F", order=None, born="19550203", **values):
    header = build_msh(minutes=minutes if sent is None else sent)
    observations = (build_obx(name, value, status) for name, value in values.items())
    return build_message(header, build_pid(patient, born), build_obr(minutes, order or f"O{minutes}"), *observations)


def build_adt(trigger, minutes, patient="1", location="ICU^4^B", visit="V1", **pid_fields):
    event = build_segment("EVN", f1=trigger, f2=format_time(minutes))
    return build_message(
        build_msh(f"ADT^{trigger}", minutes),
        event,
        build_pid(patient, **pid_fields),
        build_segment("PV1", f2="I", f3=location, f19=visit),
    )


def build_merge(retired, survivor, minutes, trigger="A40"):
    return build_message(build_msh(f"ADT^{trigger}", minutes), build_pid(survivor), f"MRG|{retired}^^^GH^MR")


def build_note(text, minutes=0, patient="1", trigger="T02", number="N1", parent=""):
    txa = build_segment("TXA", f2="PR", f4=format_time(minutes), f12=number, f13=parent, f17="AU")
    body = [build_segment("OBX", f2="TX", f3="NOTE", f5=text, f11="F")] if text else []
    return build_message(build_msh(f"MDM^{trigger}", minutes), build_pid(patient), txa, *body)


def build_report(text, minutes=0, patient="1", status="F", accession="ACC1"):
    request = build_obr(0, "R1", f18=accession, f22=format_time(minutes), f25=status)
    return build_message(
        build_msh(minutes=minutes),
        build_pid(patient),
        request,
        build_segment("OBX", f2="TX", f3="&IMP", f5=text, f11=status),
    )


def build_order(patient="1", accession="ACC1", study_uid="", minutes=0, control="NW", priority="R"):
    request = build_segment("OBR", f2=f"P{accession}", f4="CXR", f18=accession, f27=f"^^^^^{priority}")
    return build_message(
        build_msh("ORM^O01", minutes), build_pid(patient), f"ORC|{control}|P{accession}", request, f"ZDS|{study_uid}"
    )
