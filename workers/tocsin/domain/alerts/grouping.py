"""Groups related alerts into stories, which share one page."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.alert import Alert
from tocsin.domain.alerts.routing import get_paged_routes
from tocsin.domain.patients.chart import SupportingMention
from tocsin.domain.policy.model import Policy
from tocsin_schemas.events import Priority

_SUPPORTING_MENTION_TTL_S = 24 * HOUR_S
_PAGE_COVERAGE_S = 6 * HOUR_S


class Story(NamedTuple):
    name: str
    alerts: list[Alert]
    """The most urgent first."""
    supporting: dict[str, SupportingMention]

    @property
    def conditions(self) -> list[str]:
        return [*(alert.condition for alert in self.alerts), *self.supporting]

    @property
    def reasons(self) -> list[str]:
        return [
            *(alert.evidence[0].text for alert in self.alerts),
            *(mention.text for mention in self.supporting.values()),
        ]

    @property
    def rank(self) -> float:
        """Each additional condition adds a quarter of the remaining distance to the next priority."""
        top_alert = self.alerts[0]
        return round(
            top_alert.priority.level + 0.99 * (1 - (1 - top_alert.strength) * 0.75 ** (len(self.conditions) - 1)), 4
        )


def group_into_stories(
    alerts: Iterable[Alert], supporting: Mapping[str, SupportingMention], time: float, policy: Policy
) -> list[Story]:
    """`alerts` are one patient's open alerts. Returns the highest-ranked story first."""
    alerts_by_story: dict[str, list[Alert]] = {}
    for alert in sorted(alerts, key=lambda alert: -alert.rank):
        alerts_by_story.setdefault(policy.get_story_name(alert.condition), []).append(alert)
    current_mentions = {
        condition: mention
        for condition, mention in supporting.items()
        if time - mention.time <= _SUPPORTING_MENTION_TTL_S
    }
    stories = [
        Story(
            name,
            story_alerts,
            {
                condition: mention
                for condition, mention in current_mentions.items()
                if policy.get_story_name(condition) == name
            },
        )
        for name, story_alerts in alerts_by_story.items()
    ]
    return sorted(stories, key=lambda story: -story.rank)


def _is_same_problem(candidate: Alert, alert: Alert, policy: Policy) -> bool:
    """One sentence on an intracranial haemorrhage raises both `stroke` and `bleeding`."""
    return policy.get_story_name(candidate.condition) == policy.get_story_name(alert.condition) or (
        (candidate.condition, alert.condition) == ("stroke", "bleeding")
        and candidate.evidence[0].text == alert.evidence[0].text
    )


def find_covering_alert(alert: Alert, candidates: Collection[Alert], time: float, policy: Policy) -> Alert | None:
    """The candidate whose recent page covers `alert`. Only an unacknowledged page covers a critical alert.

    A covered alert does not escalate, so the page must have the same escalation routes as well as the same first one.
    """
    return next(
        (
            candidate
            for candidate in candidates
            if candidate.id != alert.id
            and candidate.is_published
            and candidate.mode == alert.mode
            and _is_same_problem(candidate, alert, policy)
            and candidate.priority.level >= alert.priority.level
            and candidate.covered_by is None
            and candidate.page
            and get_paged_routes(candidate, policy.lifecycle) == alert.routes
            and time - candidate.page.time <= _PAGE_COVERAGE_S
            and (
                candidate.state == "open"
                or (candidate.state == "acknowledged" and alert.priority is not Priority.CRITICAL)
            )
        ),
        None,
    )


def is_still_covered(alert: Alert, covering_alert: Alert | None) -> bool:
    """`covering_alert` is None if it has closed. Answering it covers a critical alert only if its page listed that."""
    if covering_alert is None:
        return False
    # An alert that was stored without routes has none to compare.
    if alert.routes and covering_alert.routes and alert.routes != covering_alert.routes:
        return False
    if covering_alert.state == "open" or alert.priority is not Priority.CRITICAL:
        return True
    assert alert.page and covering_alert.page
    return alert.page.time in (covering_alert.raised, covering_alert.page.time)
