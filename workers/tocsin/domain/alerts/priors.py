"""Compares each finding on an image with the same patient's prior images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set

from tocsin.common.clock import HOUR_S
from tocsin.domain.alerts.findings import is_finding_positive
from tocsin.domain.alerts.report_comparison import find_denied_findings
from tocsin.domain.patients.documents import get_effective_image_scores
from tocsin.domain.patients.facts import AnyFact, ImageScores
from tocsin.domain.policy.model import Policy
from tocsin_models.imaging.prior_comparison import FindingScore, classify_changes
from tocsin_schemas.events import Change

_Study = list[ImageScores]


def _split_comparable_runs(studies: list[_Study], max_gap_s: float) -> Iterator[list[_Study]]:
    """Splits `studies` wherever the model version changes or the gap exceeds `max_gap_s`."""
    run: list[_Study] = []
    for study in studies:
        previous_image, image = run[-1][0] if run else None, study[0]
        if previous_image and (
            image.time - previous_image.time > max_gap_s or image.model_version != previous_image.model_version
        ):
            yield run
            run = []
        run.append(study)
    yield run


def _get_finding_score(study: _Study, name: str, denied_findings: Set[tuple[str, str]], policy: Policy) -> FindingScore:
    def is_positive(image: ImageScores) -> bool:
        return is_finding_positive(image, name, policy) and (image.sop_uid, name) not in denied_findings

    image = max(study, key=lambda image: (is_positive(image), image.findings.get(name, -1)))
    heat_map = image.maps.get(name)
    return FindingScore(image.findings[name], is_positive(image), heat_map.across if heat_map else None)


def _group_into_studies(images: Iterable[ImageScores]) -> list[_Study]:
    """Oldest first."""
    images_by_study: dict[str, _Study] = defaultdict(list)
    for image in images:
        images_by_study[image.study_uid].append(image)
    return sorted(images_by_study.values(), key=lambda study: study[0].time)


def compute_image_changes(facts: Sequence[AnyFact], policy: Policy) -> dict[str, dict[str, Change]]:
    """By study UID and finding. `facts` are one patient's image and note scores, in scoring order.

    A finding that its study's final report denies counts as negative, so the same score on the next study is new.
    """
    studies = _group_into_studies(get_effective_image_scores(fact for fact in facts if isinstance(fact, ImageScores)))
    changes: dict[str, dict[str, Change]] = {study[0].study_uid: {} for study in studies}
    if len(studies) < 2:
        return changes
    denied_findings = find_denied_findings(facts, policy)
    for name in policy.findings:
        scored_studies = [study for study in studies if any(name in image.findings for image in study)]
        for run in _split_comparable_runs(scored_studies, policy.prior_film_days * 24 * HOUR_S):
            finding_scores = (_get_finding_score(study, name, denied_findings, policy) for study in run)
            for study, change in zip(run, classify_changes(finding_scores), strict=True):
                if change:
                    changes[study[0].study_uid][name] = change
    return changes
