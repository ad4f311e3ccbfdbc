"""The default conditions and stories."""

import tomllib
from typing import Any

from tocsin_models.common.config import BUNDLED_IMAGE_MODEL, BUNDLED_RISK_MODEL
from tocsin_schemas.vocabulary import MEASURES

_BUNDLED_FINDINGS = tomllib.loads((BUNDLED_IMAGE_MODEL / "calibration.toml").read_text(encoding="utf-8"))["findings"]
_BUNDLED_RISKS = tomllib.loads((BUNDLED_RISK_MODEL / "calibration.toml").read_text(encoding="utf-8"))["risks"]
_RISK_PRIORITIES = {"sepsis": "high", "hypotension": "medium", "hypoxemia": "medium", "kidney_injury": "low"}


def _build_finding(name: str, priority: str) -> dict[str, Any]:
    """The bundled calibration is from public images, so `calibrated` stays false until the site validates it."""
    return {"priority": priority, "calibration": _BUNDLED_FINDINGS.get(name, {}).get("calibration")}


DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "critical_values": {
        "heart_rate": {"low": 35, "high": 160, "low_step": 10, "high_step": 20},
        "mean_bp": {"low": 55, "low_step": 10},
        "systolic_bp": {"low": 70, "low_step": 15},
        "spo2": {"low": 85, "low_step": 10},
        "respiratory_rate": {"low": 5, "high": 45, "low_step": 3, "high_step": 10},
        "potassium": {"low": 2.5, "high": 6.5, "low_step": 0.3, "high_step": 0.5},
        "sodium": {"low": 120, "high": 160, "low_step": 5, "high_step": 5},
        "glucose": {"low": 45, "high": 500, "low_step": 10, "high_step": 100},
        "ph": {"low": 7.2, "high": 7.6, "low_step": 0.1, "high_step": 0.05},
        "pao2": {"low": 45, "low_step": 10},
        "paco2": {"high": 70, "high_step": 15},
        "pvco2": {"high": 80, "high_step": 15},
        "ionized_calcium": {"low": 0.78, "high": 1.6, "low_step": 0.1, "high_step": 0.2},
        "lactate": {"high": 4, "high_step": 2, "priority": "high"},
        "hemoglobin": {"low": 6.5, "low_step": 1, "fall_percent": 25, "priority": "high"},
        "platelets": {"low": 20, "low_step": 10, "fall_percent": 60, "priority": "high"},
        "fibrinogen": {"low": 100, "low_step": 30, "priority": "high"},
        "inr": {"high": 5, "high_step": 2, "priority": "high"},
        "troponin_i": {"high": 10, "high_step": 20, "priority": "high"},
    },
    "risks": {
        name: {
            "priority": priority,
            **{key: value for key, value in _BUNDLED_RISKS[name].items() if key != "calibrated"},
        }
        for name, priority in _RISK_PRIORITIES.items()
    },
    "findings": {
        "pneumothorax": _build_finding("pneumothorax", "critical"),
        "edema": _build_finding("edema", "high"),
        "pneumonia": _build_finding("pneumonia", "medium"),
        "consolidation": _build_finding("consolidation", "medium"),
        "effusion": _build_finding("effusion", "medium"),
        "atelectasis": _build_finding("atelectasis", "low"),
        "cardiomegaly": _build_finding("cardiomegaly", "low"),
    },
    # `tocsin_models/notes/lexicon.toml` has their wordings.
    "complications": {
        "tamponade": {"priority": "critical"},
        "cardiac_arrest": {"priority": "critical"},
        "pneumothorax": {"priority": "critical"},
        "fever": {"priority": "low", "supporting": True, "threshold": 0.95},
        "septic_shock": {"priority": "critical"},
        "pulmonary_embolism": {"priority": "critical"},
        "bleeding": {"priority": "high", "threshold": 0.95},
        "stroke": {"priority": "critical"},
        "myocardial_infarction": {"priority": "critical"},
        "aortic_dissection": {"priority": "critical"},
        "pneumoperitoneum": {"priority": "critical"},
        "malpositioned_tube": {"priority": "high"},
    },
}

# A laboratory's own critical flag alerts for these too, which have no default limit.
DEFAULTS["critical_values"] |= {
    name: {} for name, measure in MEASURES.items() if measure.is_lab and name not in DEFAULTS["critical_values"]
}

ICU_MIN_PAGE_PRIORITIES = {
    **dict.fromkeys(("kdigo_kidney_injury", "sofa", "hypotension", "hypoxemia"), "high"),
    # These report what the staff at the bedside have just done.
    **dict.fromkeys(("vasopressor_escalation", "worsening_oxygenation"), "critical"),
}

STORIES: dict[str, tuple[str, ...]] = {
    "deterioration": (
        *("hypotension", "hypoxemia"),
        *("sepsis", "news2", "critical_lactate", "septic_shock", "pneumonia", "consolidation", "fever"),
        *("sofa", "vasopressor_escalation", "worsening_oxygenation"),
        *(f"critical_{name}" for name in ("heart_rate", "mean_bp", "systolic_bp", "spo2", "respiratory_rate")),
    ),
    "bleeding": ("postoperative_bleeding", "bleeding", "critical_hemoglobin"),
    "kidney": ("kidney_injury", "kdigo_kidney_injury"),
    "fluid": ("edema", "effusion", "cardiomegaly"),
}
