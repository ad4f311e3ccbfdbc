"""Calibration of the configured findings on labelled images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tocsin.domain.drift import Agreement, Distribution, DriftReference
from tocsin.domain.policy.rules import Finding
from tocsin.tools.calibration_file import write_calibration_file
from tocsin_models.common.evidence import CALIBRATED, Evidence
from tocsin_models.imaging.calibration import MIN_CLASS_COUNT, Calibration, build_calibration_key, fit_calibration
from tocsin_models.imaging.client import ImageClient
from tocsin_models.imaging.dataset import TableImage, normalize_label
from tocsin_models.imaging.evaluation.sample import Row, Sample


class FittedFinding(NamedTuple):
    calibration: Calibration
    may_page: bool
    scores: Distribution
    agreement: Agreement


class CalibrationResult(NamedTuple):
    model_version: str
    findings: dict[str, FittedFinding]
    """Those that could be fitted."""
    rows: list[Row]
    """One for every finding."""


def calibrate_findings(
    images: Sequence[TableImage],
    client: ImageClient,
    rules: Mapping[str, Finding],
    prevalences: Mapping[str, float],
    specificity: float,
) -> CalibrationResult:
    sample = Sample.from_images(images, client)
    prompts = client.embed_prompts({name: rule.build_prompts(name) for name, rule in rules.items()})
    calibrations, all_patients = {}, np.array([image.patient for image in images])
    rows: list[Row] = [
        {"finding": name, "films": 0, "positives": 0, "result": f"not calibrated: {refusal.format_message()}"}
        for name, refusal in prompts.refusals.items()
    ]
    for name, all_logits in sample.compute_logits(prompts).items():
        labels = sample.get_labels(normalize_label(name), rules[name].prompts)
        truth, logits = labels.truth[labels.is_labelled], all_logits[labels.is_labelled]
        row: Row = {"finding": name, "films": len(truth), "positives": int(truth.sum())}
        patients = all_patients[labels.is_labelled]
        patient_counts = len(set(patients[truth])), len(set(patients[~truth]))
        key = build_calibration_key(prompts.space.version, rules[name].build_prompts(name))
        if min(truth.sum(), (~truth).sum()) < MIN_CLASS_COUNT:
            row["result"] = f"not calibrated: {Evidence(*patient_counts, 0, 0).find_refusal()}"
        elif (calibration := fit_calibration(logits, truth, key, prevalences.get(name), specificity)) is None:
            row["result"] = "not calibrated: its scores do not rise with the finding"
        else:
            is_positive = calibration.compute_probability(logits) >= calibration.threshold
            sensitivity, false_positive_rate = float(is_positive[truth].mean()), float(is_positive[~truth].mean())
            evidence = Evidence(*patient_counts, sensitivity, max(false_positive_rate, 1 - specificity))
            row |= {"threshold": calibration.threshold, "sensitivity": sensitivity}
            row |= {"specificity": 1 - false_positive_rate, **evidence.build_row()}
            calibrations[name] = FittedFinding(
                calibration,
                row["result"] == CALIBRATED,
                Distribution.from_values(calibration.compute_probability(all_logits), len(set(all_patients))),
                Agreement.from_labels(truth, is_positive),
            )
        rows.append(row)
    return CalibrationResult(prompts.space.version, calibrations, rows)


def write_calibrations(output_path: Path, result: CalibrationResult, *, is_candidate: bool) -> None:
    fitted = result.findings
    rules = {
        name: {"calibrated": item.may_page, "calibration": item.calibration.model_dump()}
        for name, item in fitted.items()
    }
    reference = DriftReference(
        scores={name: item.scores for name, item in fitted.items()},
        agreement={name: item.agreement for name, item in fitted.items()},
    )
    write_calibration_file(
        output_path, {"findings": rules}, {result.model_version: reference}, is_candidate=is_candidate
    )
