"""The supported measurements: their canonical units and valid ranges."""

from dataclasses import dataclass
from functools import cache

from tocsin_schemas.terminology import TERMS

MIN_ADULT_AGE_YEARS = 18
VITALS = ("heart_rate", "respiratory_rate", "spo2", "systolic_bp", "temperature")
GCS_COMPONENTS = ("gcs_eye", "gcs_verbal", "gcs_motor")
_MONITORED = frozenset((*VITALS, "diastolic_bp", "mean_bp", "etco2", "cvp"))


@dataclass(frozen=True, slots=True)
class Measure:
    name: str
    unit: str
    min_value: float
    max_value: float
    """With `min_value`, the physiologically possible range. A value outside it is an artefact."""
    is_lab: bool = False
    grams_per_mole: float | None = None
    charge: int | None = None
    labels: tuple[str, ...] = ()
    """For a categorical measure, the name of each value from 0 on."""

    @property
    def loinc(self) -> tuple[str, ...]:
        """Tocsin reports the first code. If empty, only a site's code map can map to this measure."""
        return _get_loinc_codes(self.name)

    @property
    def is_additive(self) -> bool:
        """Each value is an amount since the one before, so an hour's values are summed."""
        return self.unit == "mL"

    @property
    def is_monitored(self) -> bool:
        """Whether a bedside monitor sends it periodically."""
        return self.name in _MONITORED

    def is_possible(self, value: float) -> bool:
        return self.min_value <= value <= self.max_value


@cache
def _get_loinc_codes(name: str) -> tuple[str, ...]:
    return tuple(term.code for term in TERMS if term.system == "LOINC" and term.measure == name)


def _define_lab(
    name: str,
    unit: str,
    min_value: float,
    max_value: float,
    grams_per_mole: float | None = None,
    charge: int | None = None,
) -> Measure:
    return Measure(name, unit, min_value, max_value, True, grams_per_mole, charge)


# An infusion's rate keeps the unit that it was charted in. These are the units of its range and of its equivalence.
_INFUSION_MEASURES = (
    Measure("norepinephrine", "ug/kg/min", 0, 10),
    Measure("epinephrine", "ug/kg/min", 0, 10),
    Measure("phenylephrine", "ug/kg/min", 0, 30),
    Measure("dopamine", "ug/kg/min", 0, 100),
    Measure("metaraminol", "ug/kg/min", 0, 30),
    Measure("vasopressin", "U/min", 0, 1),
    Measure("angiotensin_ii", "ug/kg/min", 0, 0.5),
    Measure("dobutamine", "ug/kg/min", 0, 100),
    Measure("milrinone", "ug/kg/min", 0, 10),
    Measure("propofol", "ug/kg/min", 0, 1000),
    Measure("midazolam", "mg/h", 0, 500),
    Measure("dexmedetomidine", "ug/kg/h", 0, 20),
    Measure("ketamine", "mg/kg/h", 0, 20),
    Measure("fentanyl", "ug/h", 0, 5000),
    Measure("remifentanil", "ug/kg/min", 0, 10),
    Measure("cisatracurium", "ug/kg/min", 0, 50),
)
INFUSIONS = frozenset(measure.name for measure in _INFUSION_MEASURES)
BLOOD_PRODUCTS = ("red_cells", "plasma", "platelet_transfusion", "cryoprecipitate")

_ALL_MEASURES = (
    Measure("heart_rate", "/min", 0, 350),
    Measure("respiratory_rate", "/min", 0, 120),
    Measure("spo2", "%", 20, 100),
    Measure("temperature", "Cel", 13, 46),
    Measure("systolic_bp", "mm[Hg]", 20, 370),
    Measure("diastolic_bp", "mm[Hg]", 5, 300),
    Measure("mean_bp", "mm[Hg]", 10, 320),
    Measure("etco2", "mm[Hg]", 0, 150),
    Measure("fio2", "%", 20, 100),
    Measure("oxygen_flow", "L/min", 0, 100),
    Measure("supplemental_oxygen", "{score}", 0, 1, labels=("no", "yes")),
    Measure("gcs", "{score}", 3, 15),
    Measure("gcs_eye", "{score}", 1, 4),
    Measure("gcs_verbal", "{score}", 1, 5),
    Measure("gcs_motor", "{score}", 1, 6),
    Measure("acvpu", "{score}", 0, 4, labels=("alert", "confused", "voice", "pain", "unresponsive")),
    Measure("urine_output", "mL", 0, 10_000),
    Measure("chest_tube_output", "mL", 0, 10_000),
    Measure("pleural_drain_output", "mL", 0, 10_000),
    Measure("cvp", "mm[Hg]", -10, 50),
    Measure("cardiac_output", "L/min", 0.2, 30),
    Measure("cardiac_index", "L/min/m2", 0.2, 15),
    Measure("peep", "cm[H2O]", 0, 45),
    Measure("ventilation", "{score}", 0, 2, labels=("off", "non-invasive", "invasive")),
    Measure("rass", "{score}", -5, 4),
    Measure("dialysis", "{score}", 0, 1, labels=("no", "yes")),
    *(Measure(name, "mL", 0, 20_000) for name in BLOOD_PRODUCTS),
    *_INFUSION_MEASURES,
    Measure("spo2_scale", "{score}", 1, 2),
    Measure("comfort_care", "{score}", 0, 1),
    Measure("weight", "kg", 0.2, 700),
    Measure("height", "cm", 20, 280),
    _define_lab("base_excess", "mmol/L", -50, 50, charge=1),
    _define_lab("bicarbonate", "mmol/L", 1, 80, charge=1),
    _define_lab("ph", "[pH]", 6.2, 8.2),
    _define_lab("paco2", "mm[Hg]", 5, 300),
    _define_lab("pvco2", "mm[Hg]", 5, 300),
    _define_lab("pao2", "mm[Hg]", 10, 800),
    _define_lab("sao2", "%", 10, 100),
    _define_lab("ast", "U/L", 1, 50_000),
    _define_lab("alt", "U/L", 1, 50_000),
    _define_lab("alkaline_phosphatase", "U/L", 1, 10_000),
    _define_lab("albumin", "g/dL", 0.3, 8),
    _define_lab("urea_nitrogen", "mg/dL", 1, 400, 28.014),
    _define_lab("creatinine", "mg/dL", 0.05, 50, 113.12),
    _define_lab("bilirubin", "mg/dL", 0.02, 90, 584.66),
    _define_lab("bilirubin_direct", "mg/dL", 0, 70, 584.66),
    _define_lab("calcium", "mg/dL", 2.5, 30, 40.078, charge=2),
    _define_lab("ionized_calcium", "mmol/L", 0.2, 4, 40.078, charge=2),
    _define_lab("chloride", "mmol/L", 40, 180, charge=1),
    _define_lab("glucose", "mg/dL", 3, 3000, 180.16),
    _define_lab("lactate", "mmol/L", 0.05, 45, 90.08, charge=1),
    _define_lab("magnesium", "mg/dL", 0.1, 25, 24.305, charge=2),
    _define_lab("phosphate", "mg/dL", 0.1, 40, 30.974),
    _define_lab("potassium", "mmol/L", 0.8, 15, 39.098, charge=1),
    _define_lab("sodium", "mmol/L", 85, 220, 22.99, charge=1),
    _define_lab("troponin_i", "ng/mL", 0, 1000),
    _define_lab("troponin_t", "ng/mL", 0, 200),
    _define_lab("hematocrit", "%", 3, 85),
    _define_lab("hemoglobin", "g/dL", 1, 28, 16_114),
    _define_lab("ptt", "s", 5, 400),
    _define_lab("inr", "{INR}", 0.4, 30),
    _define_lab("wbc", "10*3/uL", 0, 1000),
    _define_lab("fibrinogen", "mg/dL", 5, 2500),
    _define_lab("platelets", "10*3/uL", 0, 5000),
    _define_lab("crp", "mg/L", 0, 1000),
)

MEASURES: dict[str, Measure] = {measure.name: measure for measure in _ALL_MEASURES}
