import pytest

from tocsin.domain.measurements.units import convert_to_canonical, find_conversion
from tocsin_schemas.vocabulary import MEASURES


@pytest.mark.parametrize(
    ("name", "value", "units", "expected"),
    [
        ("platelets", 150, "Thousand/uL|THOU/CU MM|Gpt/L|Tsd/µl|K/cmm|x1000/uL|1000/uL|10³/µL|X10 9/L|E9/L|1/nL", 150),
        ("platelets", 1.5, "lakh/cumm", 150),
        ("wbc", 7500, "cells/mm^3|{cells}/uL|/cmm", 7.5),
        ("hemoglobin", 9, "g%|gm%|g/100 mL|grams per deciliter|264256|MDC_DIM_X_G_PER_DL", 9),
        ("glucose", 90, "mg%|0004-0852|MDC_DIM_MILLI_G_PER_DL", 90),
        ("respiratory_rate", 20, "Br/M|br/min|breaths per minute|Breath(s)/min|{breaths}/min|0004-0ae0|rpm", 20),
        ("heart_rate", 80, "Beats/Minute|b/m|x/min|MDC_DIM_PULS_PER_MIN|min-1", 80),
        ("urine_output", 30, "mL/h|ml/hr|cc/hour|265266|milliliters", 30),
        ("weight", 2822, "[oz_av]|oz|Ounces", 80),
        ("weight", 80, "Kilograms|MDC_DIM_KILO_G", 80),
        ("oxygen_flow", 4, "Liters/minute|litres per min|LPM|MDC_DIM_X_L_PER_MIN", 4),
        ("fio2", 40, "vol%|Vol.%|268384|MDC_DIM_VOL_PERCENT|percent", 40),
        ("etco2", 5, "vol%|%", 38),
        ("temperature", 98.6, "Deg. F|degrees Fahrenheit|℉|MDC_DIM_FAHR|0004-1140", 37),
        ("temperature", 37, "deg C|Degrees Celsius|centigrade|0004-17a0", 37),
        ("potassium", 4, "milliequivalents/liter|MDC_DIM_MILLI_MOLE_PER_L|mval/l", 4),
    ],
)
def test_unit_spellings_convert_to_the_canonical_unit(name, value, units, expected):
    for unit in units.split("|"):
        assert convert_to_canonical(MEASURES[name], value, unit) == pytest.approx(expected, rel=0.001), unit


@pytest.mark.parametrize(
    ("name", "unit"),
    [("urine_output", "mL/kg/h"), ("urine_output", "mL/24h"), ("paco2", "%"), ("wbc", "/HPF"), ("heart_rate", "L/min")],
)
def test_unit_of_another_quantity_is_unknown(name, unit):
    assert find_conversion(name, unit) is None
