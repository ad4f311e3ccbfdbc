"""Compares the findings on a study's images with the study's final report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from tocsin.domain.alerts.findings import is_finding_positive
from tocsin.domain.patients.documents import get_effective_documents, get_effective_image_scores, is_issued_after_image
from tocsin.domain.patients.facts import AnyFact, ImageScores, NoteScores, Status
from tocsin.domain.policy.model import Policy
from tocsin_models.imaging.language.report_findings import SIDES, ReportedFinding, read_finding
from tocsin_schemas.events import Priority

DENIED_BY_REPORT = "denied_by_report"
_FINAL_STATUSES = (Status.FINAL, Status.MADE_FINAL, Status.CORRECTED)
_VERY_HIGH_ODDS_RATIO = 3
"""A score is very high if its odds are this many times those of the threshold."""
_VERY_HIGH_SCORE = 0.9

Verdict = Literal["mentioned", "denied", "not_mentioned"]


class ComparedFinding(NamedTuple):
    image: ImageScores
    name: str
    verdict: Verdict
    report_id: str

    @property
    def score(self) -> float:
        return self.image.findings[self.name]


def _has_final_text(part: NoteScores, versions: Iterable[NoteScores]) -> bool:
    """A later version without text may sign a preliminary text, or amend a final one in a scan that is not read."""
    is_final = part.heading.status in _FINAL_STATUSES
    for version in sorted(versions, key=lambda version: (version.heading.issued, version.sent)):
        header = version.heading
        if header.is_empty and (header.issued, version.sent) >= (part.heading.issued, part.sent):
            is_amended = header.status is Status.CORRECTED or header.is_addendum
            is_final = header.status is Status.MADE_FINAL or (is_final and not is_amended)
    return is_final


def _find_final_reports(facts: Iterable[AnyFact]) -> list[list[NoteScores]]:
    """Return each report whose text is final, with its addenda. Reports stored by release 0.1.0 have no statements."""
    versions_by_id: dict[str, list[NoteScores]] = defaultdict(list)
    for fact in facts:
        if isinstance(fact, NoteScores) and fact.heading.is_report:
            versions_by_id[fact.heading.id].append(fact)
    return [
        parts
        for versions in versions_by_id.values()
        for parts in get_effective_documents(versions)
        if parts[0].statements and _has_final_text(parts[0], versions)
    ]


def _read_report(parts: Sequence[NoteScores], name: str, policy: Policy) -> ReportedFinding:
    """The last part that speaks of the finding decides, but an addendum must be final to deny it on both sides."""
    label, prompts = name.replace("_", " "), policy.findings[name].prompts
    result = read_finding(parts[0].statements, label, prompts)
    for part in parts[1:]:
        addendum = read_finding(part.statements, label, prompts)
        if addendum.is_mentioned or (addendum.denied_sides == SIDES and part.heading.status in _FINAL_STATUSES):
            result = addendum
    return result


def _get_verdict(readings: Sequence[ReportedFinding], image: ImageScores, name: str) -> Verdict:
    if any(reading.is_mentioned for reading in readings):
        return "mentioned"
    heat_map = image.maps.get(name)
    sides = {"left" if heat_map.across > 0.5 else "right"} if heat_map else SIDES
    return "denied" if sides <= {side for reading in readings for side in reading.denied_sides} else "not_mentioned"


def compare_with_reports(
    facts: Sequence[AnyFact], policy: Policy, study_uid: str | None = None
) -> Iterator[ComparedFinding]:
    """Yield each positive finding of each image that has a final report, in one study or in all.

    `facts` are those of one patient.
    """
    all_images = get_effective_image_scores(fact for fact in facts if isinstance(fact, ImageScores))
    images = [image for image in all_images if study_uid in (None, image.study_uid)]
    final_reports = _find_final_reports(facts) if images else []
    for image in images:
        reports = [
            parts
            for parts in final_reports
            if parts[0].heading.is_report_for_study(image.study_uid, image.accession)
            and is_issued_after_image(parts[-1].heading, image)
        ]
        for name in image.findings if reports else ():
            if is_finding_positive(image, name, policy):
                verdict = _get_verdict([_read_report(parts, name, policy) for parts in reports], image, name)
                yield ComparedFinding(image, name, verdict, reports[-1][0].heading.id)


def find_denied_findings(facts: Sequence[AnyFact], policy: Policy) -> set[tuple[str, str]]:
    """Return the SOP Instance UID and the name of each positive finding that a final report denies."""
    return {
        (finding.image.sop_uid, finding.name)
        for finding in compare_with_reports(facts, policy)
        if finding.verdict == "denied"
    }


def is_discrepancy(finding: ComparedFinding, policy: Policy) -> bool:
    """Whether the finding is critical, and the report omits it or denies it against a very high score."""
    image, name, verdict, _ = finding
    rule, score = policy.findings[name], finding.score
    threshold = rule.get_threshold(name, image.model_version).threshold
    is_very_high = score >= _VERY_HIGH_SCORE or score * (1 - threshold) >= _VERY_HIGH_ODDS_RATIO * threshold * (
        1 - score
    )
    return rule.priority is Priority.CRITICAL and (verdict == "not_mentioned" or (verdict == "denied" and is_very_high))
