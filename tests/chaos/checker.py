"""Checks the delivery invariants on an `Evidence`. Each check yields a constant description per violation."""

import hashlib
import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, NamedTuple

import msgspec
from pydicom import dcmread

from tests.chaos.evidence import Evidence

_OUTCOMES = ("used", "duplicate", "ignored", "quarantined")
_DECIDED_FACT_KINDS = "('results', 'lab_results', 'visit', 'link', 'note_scores', 'film_scores')"
_VITAL_SIGNS = ("heart_rate", "mean_bp", "systolic_bp", "spo2", "respiratory_rate")
_POISON_PATIENT = re.compile(rb"(?:POISON|COMPRESSED)-[a-z0-9]+-[0-9]+")
_RISK_TOLERANCE, _IMAGE_TOLERANCE = 1e-4, 1e-3


def _hash_content(payload: bytes) -> bytes:
    fields = payload.split(b"|", 7)
    return hashlib.sha1(b"|".join(fields[:6] + fields[7:])).digest()


def _is_hl7(payload: bytes) -> bool:
    return payload.startswith(b"MSH")


def check_record_outcomes(evidence: Evidence) -> Iterator[str]:
    unaccounted_offsets = {
        f"{record.topic}/{record.partition}/{record.offset}"
        for record in chain(evidence.read_records("hl7"), evidence.read_records("studies"))
    }
    for origin, outcome in evidence.fetch_rows("SELECT origin, outcome FROM inputs"):
        if (offset_key := origin.partition("#")[0]) not in unaccounted_offsets or outcome not in _OUTCOMES:
            yield "an input is counted twice, or was never on the bus"
        unaccounted_offsets.discard(offset_key)
    yield from ["a record on the bus has no outcome"] * len(unaccounted_offsets)


def check_messages_stored_once(evidence: Evidence) -> Iterator[str]:
    rows = evidence.fetch_rows("SELECT payload, outcome FROM inputs WHERE kind = 'hl7' AND outcome <> 'duplicate'")
    stored = Counter((_hash_content(payload), outcome) for payload, outcome in rows)
    for transport, payload, outcome in evidence.sent:
        if _is_hl7(payload) and outcome != "refused":
            if not (count := stored[_hash_content(payload), outcome]):
                yield f"a message that {transport} acknowledged is not stored as {outcome}"
            elif count > 1 and outcome != "quarantined":
                yield "a message was used twice"


def check_images_stored(evidence: Evidence) -> Iterator[str]:
    stored_images = {
        uid: columns for uid, *columns in evidence.fetch_rows("SELECT sop_uid, patient, event IS NOT NULL FROM images")
    }
    unread = {uid for (uid,) in evidence.fetch_rows("SELECT study_uid FROM studies WHERE is_unread")}
    published_uids = {json.loads(record.value).get("sop_uid") for record in evidence.read_records("worklist")}
    for transport, payload, _ in evidence.sent:
        if not _is_hl7(payload):
            dataset = dcmread(io.BytesIO(payload), stop_before_pixels=True)
            if dataset.PatientID.startswith("POISON") and dataset.StudyInstanceUID not in unread:
                yield "a dead-lettered study is not on the worklist"
            expected_columns = [f"CINC/{dataset.PatientID}", transport != "crashing image"]
            if transport == "poison image":
                yield from ["a dead-lettered image was stored"] * (dataset.SOPInstanceUID in stored_images)
            elif stored_images.get(dataset.SOPInstanceUID) != expected_columns:
                yield f"an image ({transport}) is missing, wrongly scored, or under the wrong patient"
            elif dataset.SOPInstanceUID not in published_uids:
                yield "an image has no event"


def check_facts_decided_once(evidence: Evidence) -> Iterator[str]:
    rows = evidence.fetch_rows("SELECT detail FROM audit WHERE kind = 'decision'")
    decisions = Counter(msgspec.json.decode(detail)["fact"] for (detail,) in rows)
    query = f"SELECT id FROM facts WHERE kind IN {_DECIDED_FACT_KINDS} EXCEPT SELECT id FROM dead_letters"
    for (fact_id,) in evidence.fetch_rows(query):
        if decisions[fact_id] != 1:
            yield "a fact was decided on twice" if decisions[fact_id] else "a fact was never decided on"


def _get_marked_patients(evidence: Evidence) -> set[str]:
    """The patients of the poison inputs and of the compressed records."""
    matches = (_POISON_PATIENT.search(payload) for _, payload, _ in evidence.sent)
    return {f"CINC/{match[0].decode()}" for match in matches if match}


def check_only_poison_is_dead_lettered(evidence: Evidence) -> Iterator[str]:
    # Intake quarantines its poison input, which `check_messages_stored_once` verifies.
    stages = {patient: patient.split("-")[1] for patient in _get_marked_patients(evidence) if "POISON" in patient}
    expected = {(stage, patient) for patient, stage in stages.items() if stage != "intake"}
    expected.add(("retention", "inbox directory 00"))
    patient_by_study = dict(evidence.fetch_rows("SELECT study_uid, patient FROM studies"))
    audited = {
        json.loads(detail)["id"]
        for (detail,) in evidence.fetch_rows("SELECT detail FROM audit WHERE kind = 'dead_letter'")
    }
    poison_images = {
        hashlib.sha256(payload).hexdigest(): f"CINC/{dcmread(io.BytesIO(payload)).PatientID}"
        for transport, payload, _ in evidence.sent
        if transport == "poison image"
    }
    actual = Counter[tuple[str, str]]()
    query = "SELECT d.id, stage, subject, payload FROM dead_letters d LEFT JOIN inputs i ON i.id = input_id"
    for dead_letter_id, stage, subject, payload in evidence.fetch_rows(query):
        patient = poison_images.get(json.loads(payload)["sha256"], "") if stage == "imaging" else subject
        actual[stage.partition(":")[0], patient_by_study.get(patient, patient)] += 1
        yield from ["a dead letter has no audit row"] * (dead_letter_id not in audited)
    yield from (f"a poison input of {stage} was not dead-lettered" for stage, _ in expected - actual.keys())
    for (stage, patient), count in actual.items():
        # The worklist stage dead-letters the study and its patient separately.
        if (stage, patient) not in expected or count > (2 if stage == "worklist" else 1):
            yield f"a good input was dead-lettered by {stage}"


def check_later_values_page(evidence: Evidence) -> Iterator[str]:
    paged_alerts = {event_id.partition("-")[0] for event_id in evidence.paged}
    rows = evidence.fetch_rows("SELECT id, patient FROM alerts WHERE condition = 'critical_potassium'")
    unpaged = _get_marked_patients(evidence) - {patient for alert_id, patient in rows if alert_id in paged_alerts}
    yield from ["a critical value after a poison input, or in a compressed record, did not page"] * len(unpaged)


def check_outages_are_reported(evidence: Evidence) -> Iterator[str]:
    yield from ["Triton failed every call and /readyz did not report it"] * evidence.unreported_outage_count


def _read_first_deliveries(evidence: Evidence) -> Iterator[tuple[tuple[str, int], dict[str, Any], bool]]:
    """Yield (partition, event, is_conflicting) for each first delivery, and each redelivery whose bytes differ."""
    digests: dict[str, bytes] = {}
    for record in chain(evidence.read_records("alerts"), evidence.read_records("shadow_alerts")):
        event, digest = msgspec.json.decode(record.value), hashlib.sha1(record.value).digest()
        is_new = event["id"] not in digests
        if digests.setdefault(event["id"], digest) != digest or is_new:
            yield (record.topic, record.partition), event, not is_new


def check_alert_delivery_order(evidence: Evidence) -> Iterator[str]:
    versions, pages = defaultdict[str, list[int]](list), defaultdict[str, list[str]](list)
    open_by_alert: dict[str, tuple[object, ...]] = {}
    parked = {
        event_id
        for (event_id,) in evidence.fetch_rows("SELECT event_id FROM outbox WHERE destination = 'pager:parked'")
    }
    open_counts = Counter[tuple[object, ...]]()
    for partition, event, is_conflicting in _read_first_deliveries(evidence):
        if is_conflicting:
            yield "two different events have one id"
            continue
        versions[alert := event["alert_id"]].append(event["version"])
        pages[alert] += [event["id"]] * (event["page"] and event["mode"] == "live" and event["id"] not in parked)
        open_counts.subtract([open_by_alert.pop(alert)] if alert in open_by_alert else [])
        if event["state"] in ("open", "acknowledged", "snoozed"):
            open_by_alert[alert] = subject = partition, event["patient"], event["condition"]
            open_counts[subject] += 1
            yield from ["an alert was open twice"] * (open_counts[subject] > 1)
    final_open_counts = Counter(subject[1:] for subject in open_by_alert.values())
    yield from ("an alert was open twice" for count in final_open_counts.values() if count > 1)
    for (body,) in evidence.fetch_rows("SELECT body FROM alerts"):
        stored = json.loads(body)
        # An unconfirmed crisis value is stored as an alert that has no event yet.
        event_count = stored.get("version", 1) if stored.get("is_published", True) else 0
        if versions.pop(stored["id"], []) != list(range(1, event_count + 1)):
            yield "an alert's events are missing from the topic, or out of order"
    yield from ["an alert on the topic was never committed"] * len(versions)
    paged = defaultdict[str, list[str]](list)
    for event_id in dict.fromkeys(evidence.paged):
        paged[event_id.partition("-")[0]].append(event_id)
    for alert in pages.keys() | paged.keys():
        yield from ["the pager missed a page, or got one out of order"] * (pages[alert] != paged[alert])


def check_audit_chain(evidence: Evidence) -> Iterator[str]:
    rows = evidence.fetch_rows(
        "SELECT block, position, time, kind, input_id, patient_hash, detail FROM audit ORDER BY 1, 2", decompress=False
    )
    digests = {}
    for block, block_rows in groupby(rows, key=lambda row: row[0]):
        digest = hashlib.sha256()
        for *columns, detail in block_rows:
            digest.update(" ".join(map(repr, (*columns, len(detail)))).encode() + b" " + detail)
        digests[block] = digest.digest()
    head, heads = bytes(32), set()
    seals = evidence.fetch_rows("SELECT block, hash FROM seals ORDER BY number")
    for seal_number, (block, stored) in enumerate(seals, 1):
        if hashlib.sha256(f"{seal_number} ".encode() + head + digests.pop(block, b"")).digest() != stored:
            yield "the audit chain is broken"
        head = stored
        heads.add((seal_number, head.hex()))
    yield from ["an audit block is outside the chain"] * len(digests)
    published = {
        (published_head["number"], published_head["hash"])
        for published_head in (json.loads(record.value) for record in evidence.read_records("audit"))
    }
    yield from ["a published head is not in the chain"] * len(published - heads)
    yield from ["no head was published"] * (not published)


class FinalState(NamedTuple):
    """The state that faults must not change. It excludes send times, which depend on the order of duplicates."""

    facts: Counter[bytes]
    image_scores: dict[str, dict[str, float]]
    charts: dict[str, tuple[object, dict[str, float]]]
    critical_alerts: set[tuple[str, str]]


def _is_order_dependent(name: str, value: float | None, rule: dict[str, Any]) -> bool:
    """Whether the order of arrival decides if an alert is open, given the latest `value` of `name`.

    A fall counts only if its peak arrived first. A vital sign within half a step of its limit keeps an alert open.
    """
    low, high = rule.get("low"), rule.get("high")
    if value is None or (low is not None and value <= low) or (high is not None and value >= high):
        return False
    is_near_low = low is not None and value < low + (rule.get("low_step") or low / 10) / 2
    is_near_high = high is not None and value > high - (rule.get("high_step") or high / 10) / 2
    return bool(rule.get("fall_percent")) or (name in _VITAL_SIGNS and (is_near_low or is_near_high))


def read_final_state(evidence: Evidence) -> FinalState:
    final_state = FinalState(Counter(), {}, {}, set())
    query = f"SELECT key, body FROM facts WHERE kind IN {_DECIDED_FACT_KINDS} OR kind = 'document'"
    for key, body in evidence.fetch_rows(query):
        fact = msgspec.json.decode(body) | {"sent": None}
        if fact["kind"] == "film_scores":
            final_state.image_scores[key], fact = fact["findings"], fact["patient"]
        for observation in fact.get("observations", ()) if isinstance(fact, dict) else ():
            del observation[4]
        final_state.facts[hashlib.sha1(msgspec.json.encode([key, fact])).digest()] += 1
    admitted_patients, order_dependent = set(), set[tuple[str, str]]()
    ((policy,),) = evidence.fetch_rows("SELECT body FROM policies LIMIT 1")
    rules = json.loads(policy)["critical_values"]
    for patient, surviving_id, body in evidence.fetch_rows("SELECT patient, merged_into, body FROM charts"):
        chart = msgspec.msgpack.decode(body) if body else {}
        latest = {name: value[1:3] for name, value in chart.get("latest", {}).items()}
        # A child's risks are all null, and a worker that has not reached the model yet lists fewer of them.
        risks = {
            f"{name}.{horizon}": risk
            for name, horizons in chart.get("risks", {}).items()
            for horizon, risk in horizons.items()
            if risk is not None
        }
        state = surviving_id, latest, chart.get("encounter"), chart.get("news2"), chart.get("risk_status")
        final_state.charts[patient] = state, risks
        admitted_patients |= set() if "ended" in chart.get("encounter", {}) else {patient}
        order_dependent.update(
            (patient, f"critical_{name}")
            for name, (value, _) in latest.items()
            if name in rules and _is_order_dependent(name, value, rules[name])
        )
    rows = evidence.fetch_rows(
        "SELECT patient, condition FROM alerts WHERE is_open AND starts_with(condition, 'critical_')"
    )
    final_state.critical_alerts.update(
        (patient, condition) for patient, condition in rows if patient in admitted_patients
    )
    final_state.critical_alerts.difference_update(order_dependent)
    return final_state


def _is_close(actual: dict[str, Any], expected: dict[str, Any], tolerance: float) -> bool:
    return actual.keys() == expected.keys() and all(
        value == expected[name] or (None not in (value, expected[name]) and abs(value - expected[name]) <= tolerance)
        for name, value in actual.items()
    )


def find_differences(final_state: FinalState, baseline: FinalState) -> Iterator[str]:
    differing_facts = (final_state.facts - baseline.facts) + (baseline.facts - final_state.facts)
    yield from ["a fact differs from the baseline run's"] * differing_facts.total()
    for key, scores in baseline.image_scores.items():
        if not _is_close(scores, final_state.image_scores.get(key, {}), _IMAGE_TOLERANCE):
            yield "an image's scores differ"
    for patient in baseline.charts.keys() | final_state.charts.keys():
        (state, risks), (baseline_state, baseline_risks) = (
            run_state.charts.get(patient, (None, {})) for run_state in (final_state, baseline)
        )
        yield from ["a patient's state differs"] * (state != baseline_state)
        yield from ["a patient's risks differ"] * (not _is_close(risks, baseline_risks, _RISK_TOLERANCE))
    yield from ["a critical value's alert is missing"] * len(baseline.critical_alerts - final_state.critical_alerts)
    extra_alerts = final_state.critical_alerts - baseline.critical_alerts
    yield from ["a critical value's alert is open only in the faulted run"] * len(extra_alerts)


def count_violations(evidence: Evidence) -> Counter[str]:
    checks = (
        check_record_outcomes,
        check_messages_stored_once,
        check_images_stored,
        check_facts_decided_once,
        check_alert_delivery_order,
        check_audit_chain,
        check_only_poison_is_dead_lettered,
        check_later_values_page,
        check_outages_are_reported,
    )
    return Counter(violation for check in checks for violation in check(evidence))
