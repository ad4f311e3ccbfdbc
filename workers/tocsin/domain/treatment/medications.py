"""The current state of each medication, from its orders and administrations."""

from collections import defaultdict
from collections.abc import Iterable

from tocsin.domain.patients.facts import PUMP_CHANNEL_PREFIX, Medication, Medications


def _resolve_corrections(facts: Iterable[Medications]) -> Iterable[Medication]:
    """A correction replaces the administration of its time, or else the only one of its order and key."""
    versions: dict[tuple[str, str, str], dict[float, Medication]] = defaultdict(dict)
    for fact in sorted(facts, key=lambda fact: fact.sent):
        for medication in fact.medications:
            by_time = versions[medication.order, medication.key, medication.name.casefold()]
            if medication.is_correction and medication.order and len(by_time) == 1:
                by_time.clear()
            previous = by_time.get(medication.time)
            if medication.is_correction or not (previous and previous.is_correction):
                by_time[medication.time] = medication
    return (item for by_time in versions.values() for item in by_time.values() if item.state != "deleted")


def list_current_medications(facts: Iterable[Medications], since: float) -> list[Medication]:
    """The last event of each order from `since` on, newest first. A repeated order does not hide an administration."""
    latest: dict[tuple[str, str], Medication] = {}
    for medication in sorted(_resolve_corrections(facts), key=lambda medication: medication.time):
        key = medication.order, "" if medication.order else medication.name.casefold()
        is_repeated_order = medication.state == "ordered" and key in latest and latest[key].state == "given"
        if medication.time >= since and not is_repeated_order:
            latest[key] = medication
    return sorted(latest.values(), key=lambda medication: (-medication.time, medication.name))


def list_administrations(facts: Iterable[Medications]) -> list[Medication]:
    """Each dose and each stop, oldest first. A pump's report is omitted if it repeats the one before it."""
    administrations = []
    last_reports: dict[str, tuple[str, str, str]] = {}
    for item in sorted(_resolve_corrections(facts), key=lambda medication: medication.time):
        report = item.name, item.state, item.dose
        is_repeat = item.key.startswith(PUMP_CHANNEL_PREFIX) and last_reports.get(item.key) == report
        last_reports[item.key] = report
        if item.state in ("given", "stopped") and not is_repeat:
            administrations.append(item)
    return administrations
