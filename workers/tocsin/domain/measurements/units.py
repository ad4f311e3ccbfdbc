"""Conversion to canonical units.

A general units library does not fit here: few feeds write valid UCUM, and what a unit means depends on the
analyte (molar mass, charge, and "G/L", which is grams of haemoglobin but billions of platelets).
"""

import re
import unicodedata
from functools import lru_cache

from tocsin.domain.measurements.codes import convert_mdil_to_mdc
from tocsin_schemas.vocabulary import MEASURES, Measure

_PREFIXES = {"": 1.0, "k": 1e3, "d": 0.1, "c": 0.01, "m": 1e-3, "u": 1e-6, "mc": 1e-6, "n": 1e-9, "p": 1e-12}
_LITRES = {"l": 1.0, "dl": 0.1, "100ml": 0.1, "ml": 1e-3, "nl": 1e-9}
_LITRES |= dict.fromkeys(("ul", "mcl", "mm3", "mm^3", "mm*3", "cumm", "cu.mm", "cmm"), 1e-6)
_VOLUME = "|".join(map(re.escape, _LITRES))
_CONCENTRATION = re.compile(rf"({'|'.join(_PREFIXES)})(g|gm|mol|eq|val)/?({_VOLUME})")
_COUNT_POWERS = {
    word: power
    for power, words in {
        0: "1 #",
        3: "k th tho thou thous thousand thousands thsd tsd tys 1000",
        5: "lakh lakhs lac lacs",
        9: "g gi giga gpt bil bill billion mrd",
    }.items()
    for word in words.split()
}
_COUNT = re.compile(
    rf"[x×*]?(?:(?:10(?:[*^es~]|\*\*|\^?\(|exp)?|e)([1-9]\d?)\)?|({'|'.join(_COUNT_POWERS)})\.?)?(?:cells?)?/({_VOLUME})"
)

# Units other than concentrations: factor and offset, by canonical unit (or measure) and normalized spelling.
_LINEAR_CONVERSIONS = {
    (scope, spelling): (factor, offset)
    for scope, factor, offset, spellings in (
        ("/min", 1, 0, "min-1 min^-1 bpm rpm brpm cpm"),
        ("%", 1, 0, "% pct vol% %vol vol.% %v/v %pcv %o2"),
        ("%", 100, 0, "1 fraction ratio l/l"),
        ("Cel", 1, 0, "cel c °c oc ?c \ufffdc celsius °celsius centigrade"),
        ("Cel", 5 / 9, -160 / 9, "f °f of ?f \ufffdf fahr fahrenheit °fahrenheit"),
        ("Cel", 1, -273.15, "k"),
        ("mm[Hg]", 1, 0, "mmhg mm/hg torr"),
        ("mm[Hg]", 7.50062, 0, "kpa kpascal"),
        ("mm[Hg]", 0.750062, 0, "hpa mbar"),
        # A share of the exhaled gas, converted at sea level.
        ("etco2", 7.6, 0, "% vol% %vol vol.%"),
        ("cvp", 0.735559, 0, "cmh2o"),
        ("cm[H2O]", 1, 0, "cmh2o cmh20 cm/h2o cm"),
        ("cm[H2O]", 1.019716, 0, "hpa mbar"),
        ("L/min/m2", 1, 0, "l/min/m2 l/min/m^2 l/(min.m2) l/min/msq lpm/m2"),
        ("L/min", 1, 0, "l/min lpm l/m l"),
        ("L/min", 0.001, 0, "ml/min"),
        # A rate is read as the volume of one hour.
        ("mL", 1, 0, "ml mls cc cm3 ml/h mls/h cc/h ml/1h"),
        ("mL", 1000, 0, "l"),
        ("mL", 29.5735, 0, "foz_us floz"),
        ("kg", 1, 0, "kg kgs kilo"),
        ("kg", 0.001, 0, "g gm"),
        ("kg", 0.45359237, 0, "lb lbs lb_av pound pounds"),
        ("kg", 0.028349523, 0, "oz oz_av ounce ounces"),
        ("kg", 6.35029318, 0, "stone stone_av"),
        ("cm", 1, 0, "cm cms"),
        ("cm", 0.1, 0, "mm"),
        ("cm", 100, 0, "m"),
        ("cm", 2.54, 0, "in inch inches in_i in_us"),
        ("cm", 30.48, 0, "ft feet ft_i ft_us"),
        ("s", 1, 0, "s sec secs second seconds second(s) sek"),
        ("U/L", 1, 0, "u/l iu/l ui/l ie/l units/l unit/l intunit/l intlunit/l mu/ml miu/ml"),
        ("U/L", 60, 0, "ukat/l"),
        ("U/L", 0.06, 0, "nkat/l"),
        ("[pH]", 1, 0, "ph 1 unit units phunit phunits"),
        ("{INR}", 1, 0, "1 inr ratio"),
        ("{score}", 1, 0, "1 score point points /15"),
    )
    for spelling in spellings.split()
}
_COUNTED_EVENT = r"1|b|br|x|(?:beat|breath|pulse?|resp|respiration|insp|count|time)(?:s|\(s\))?"
_PER_MINUTE = re.compile(rf"(?:{_COUNTED_EVENT})?/m(?:in)?\.?")
# The MDC number of a unit is 262144 plus its term code.
_MDC_UNITS = {
    str(262144 + term_code): spelling
    for spellings in (
        {512: "1", 544: "%", 6240: "vol%", 992: "ph", 2176: "s", 4416: "f", 6048: "cel", 3843: "kpa", 3872: "mmhg"},
        {1280: "m", 1297: "cm", 1376: "in", 1600: "l", 1618: "ml", 1728: "g", 1731: "kg", 1760: "lb", 1792: "oz"},
        {2528: "bpm", 2720: "bpm", 2752: "bpm", 2784: "bpm", 3072: "l/min", 3090: "ml/min", 3122: "ml/h"},
        {2048: "g/l", 2066: "mg/l", 2067: "ug/l", 2068: "ng/l", 2112: "g/dl", 2130: "mg/dl", 2164: "ng/ml"},
        {2165: "pg/ml", 4722: "mmol/l", 4723: "umol/l", 4850: "meq/l", 5568: "u/l"},
        {2848: "l/min/m2", 3904: "cmh2o", 1746: "mg", 1747: "ug", 2162: "mg/ml", 2163: "ug/ml", 5600: "u/ml"},
        {3346: "mg/min", 3347: "ug/min", 3378: "mg/h", 3379: "ug/h", 5664: "u/min", 5696: "u/h", 5682: "mu/min"},
        {3475: "ug/kg/min", 3476: "ng/kg/min", 3506: "mg/kg/h", 3507: "ug/kg/h", 5792: "u/kg/min", 5824: "u/kg/h"},
    )
    for term_code, spelling in spellings.items()
}
# Applied in order, to a unit in lower case without spaces. They also cover MDC reference ids.
_ABBREVIATIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        ("percent", "%"),
        ("per", "/"),
        ("dimless", "1"),
        (r"lit(?:er|re)s?", "l"),
        (r"met(?:er|re)s?", "m"),
        ("grams?", "g"),
        ("moles?", "mol"),
        ("equiv(?:alents?)?", "eq"),
        ("minutes?|mins", "min"),
        ("(?<=[/1])(?:hour|hr)s?$", "h"),
        (r"deg(?:rees?)?\.?", "°"),
        (r"\(hg\)", "hg"),
        ("(?<=g)(?:ms?)?%", "/dl"),
        ("(m)illi|(c)enti(?!grade)|(k)ilo(?=.)|(d)eci|(n)ano|(p)ico", r"\1\2\3\4\5\6"),
        ("micro", "u"),
    )
]

# The candidate units, besides the canonical one, for a value that has no unit.
_ALTERNATIVE_UNITS = {
    "temperature": ("degF",),
    "spo2": ("1",),
    "sao2": ("1",),
    "fio2": ("1",),
    "hematocrit": ("1",),
    "etco2": ("kPa",),
    "paco2": ("kPa",),
    "pvco2": ("kPa",),
    "pao2": ("kPa",),
    "weight": ("lb",),
    "height": ("m", "in"),
    "creatinine": ("umol/L",),
    "bilirubin": ("umol/L",),
    "bilirubin_direct": ("umol/L",),
    "urea_nitrogen": ("mmol/L",),
    "calcium": ("mmol/L",),
    "ionized_calcium": ("mg/dL",),
    "glucose": ("mmol/L",),
    "magnesium": ("mmol/L",),
    "phosphate": ("mmol/L",),
    "lactate": ("mg/dL",),
    "albumin": ("g/L",),
    "hemoglobin": ("g/L",),
    "fibrinogen": ("g/L",),
    "troponin_i": ("ng/L",),
    "troponin_t": ("ng/L",),
    "crp": ("mg/dL",),
    "wbc": ("/uL",),
    "platelets": ("/uL",),
}


def normalize_unit(unit: str) -> str:
    normalized = unicodedata.normalize("NFKC", unit.replace("º", "°")).lower().replace("μ", "u")
    normalized = re.sub(r"\{[^{}]*\}|[\s\[\]]", "", normalized) or "1"
    if mdc_unit := _MDC_UNITS.get(convert_mdil_to_mdc(normalized) or normalized):
        return mdc_unit
    if normalized.startswith("mdc_dim_"):
        normalized = normalized.removeprefix("mdc_dim_").removeprefix("x_").replace("_", "")
    for pattern, replacement in _ABBREVIATIONS:
        normalized = pattern.sub(replacement, normalized)
    return "bpm" if _PER_MINUTE.fullmatch(normalized) else normalized


def _compute_amount_per_litre(measure: Measure, spelling: str) -> float | None:
    """Return the size of the unit `spelling` in cells, grams or moles per litre, depending on `measure`."""
    if measure.unit == "10*3/uL":
        if not (match := _COUNT.fullmatch(spelling)):
            return None
        power = int(match[1]) if match[1] else _COUNT_POWERS.get(match[2], 0)
        return 10.0**power / _LITRES[match[3]]
    if not (match := _CONCENTRATION.fullmatch(spelling)):
        return None
    amount = _PREFIXES[match[1]] / _LITRES[match[3]]
    is_mass_based = measure.grams_per_mole is not None or "g/" in measure.unit
    if match[2] in ("g", "gm"):
        return amount if is_mass_based else None
    charge = measure.charge if match[2] in ("eq", "val") else 1
    amount_per_mole = measure.grams_per_mole if is_mass_based else 1
    return amount * amount_per_mole / charge if charge and amount_per_mole else None


@lru_cache(maxsize=4096)
def find_conversion(name: str, unit: str) -> tuple[float, float] | None:
    """Return the factor and offset from `unit` to the canonical unit of measure `name`, or None if incompatible."""
    measure, spelling = MEASURES[name], normalize_unit(unit)
    if linear := _LINEAR_CONVERSIONS.get((measure.unit, spelling)) or _LINEAR_CONVERSIONS.get((name, spelling)):
        return linear
    source_amount, canonical_amount = (
        _compute_amount_per_litre(measure, spelling),
        _compute_amount_per_litre(measure, normalize_unit(measure.unit)),
    )
    return (source_amount / canonical_amount, 0.0) if source_amount and canonical_amount else None


def _convert_value(measure: Measure, value: float, unit: str) -> float:
    linear = find_conversion(measure.name, unit)
    if linear is None:
        raise InvalidValueError("unknown_unit")
    return value if linear == (1, 0) else round(value * linear[0] + linear[1], 6)


def convert_to_canonical(measure: Measure, value: float, unit: str) -> float:
    """Convert `value` to the canonical unit. If `unit` is empty, exactly one candidate must give a possible value.

    Raises InvalidValueError for an unknown unit, an ambiguous missing unit, or a value outside the measure's range.
    """
    # FiO2 is often sent as a fraction with the unit %. No FiO2 is 1% or less, so the unit is then ignored.
    if unit and not (measure.name == "fio2" and value <= 1):
        candidates = [_convert_value(measure, value, unit)]
    else:
        candidates = [
            value,
            *(
                _convert_value(measure, value, alternative_unit)
                for alternative_unit in _ALTERNATIVE_UNITS.get(measure.name, ())
            ),
        ]
    possible_values = [candidate for candidate in candidates if measure.is_possible(candidate)]
    if len(possible_values) != 1:
        raise InvalidValueError("missing_unit" if possible_values else "impossible_value")
    return possible_values[0]


class InvalidValueError(Exception):
    """A value that must not be scored. The argument is a constant reason code."""
