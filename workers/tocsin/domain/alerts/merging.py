"""The transitions of an open alert that a patient merge, or an unlink, assigns to another patient."""

from msgspec.structs import replace

from tocsin.domain.alerts.alert import Alert, AlertTransition, add_evidence, close_alert, reopen_alert, update_alert
from tocsin.domain.alerts.severity import get_levels, is_worse


def reassign_alert(alert: Alert, patient: str, existing: Alert | None) -> list[AlertTransition]:
    """`existing` is the open alert of `patient` for the same condition.

    Of two alerts, the published one is retained, else the live one, else the older one.
    """
    alert = replace(alert, patient=patient)
    if existing is None:
        return [update_alert(alert, "patient_changed")]
    retained, duplicate = sorted((alert, existing), key=_get_retention_order)
    combined, needs_page = _combine_alerts(retained, duplicate)
    return [
        close_alert(duplicate, "alert.resolved", "merged"),
        (reopen_alert if needs_page else update_alert)(combined, "patient_changed"),
    ]


def _get_retention_order(alert: Alert) -> tuple[bool, bool, float, str]:
    return not alert.is_published, alert.mode != "live", alert.raised, alert.id


def _combine_alerts(retained: Alert, duplicate: Alert) -> tuple[Alert, bool]:
    """Also returns whether to page: an acknowledgement of `retained` does not cover the evidence of `duplicate`."""
    if duplicate.is_unconfirmed:
        return replace(retained, pending=retained.pending or duplicate.pending), False
    baseline = {key: max(retained.baseline.get(key, entry), entry) for key, entry in duplicate.baseline.items()}
    combined = replace(add_evidence(retained, *duplicate.evidence), baseline=retained.baseline | baseline)
    has_unacknowledged_evidence = duplicate.state == "open" and (
        retained.state != "open" or is_worse(get_levels(duplicate.baseline), get_levels(retained.baseline))
    )
    return combined, has_unacknowledged_evidence or combined.priority is not retained.priority
