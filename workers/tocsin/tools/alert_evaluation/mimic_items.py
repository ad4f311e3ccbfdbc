"""The MIMIC-IV item ids that are replayed, and what each one measures."""


def _parse_items(pairs: str) -> dict[int, str]:
    return {int(item): name for item, name in (pair.split("=") for pair in pairs.split())}


FAHRENHEIT_TEMPERATURE = 223761
CHART_ITEMS = _parse_items(
    """220045=heart_rate 220210=respiratory_rate 220277=spo2 220179=systolic_bp 220180=diastolic_bp 220181=mean_bp
    220050=systolic_bp 220051=diastolic_bp 220052=mean_bp 223761=temperature 223762=temperature 220739=gcs_eye
    223900=gcs_verbal 223901=gcs_motor 223835=fio2 223834=oxygen_flow 224639=weight 226512=weight 226730=height"""
)
ARTERIAL_ITEMS = (220050, 220051, 220052)
CODED_CHART_ITEMS = {
    220074: ("60985-9^Central venous pressure^LN", "mm[Hg]"),
    220088: ("8741-1^Cardiac output^LN", "L/min"),
    220339: ("20077-4^PEEP^LN", "cm[H2O]"),
    228096: ("1345050000^RASS^SCT", ""),
}
"""The OBX-3 and OBX-6 of each."""
LAB_ITEMS = _parse_items(
    """50971=potassium 50822=potassium 50983=sodium 50824=sodium 50902=chloride 50912=creatinine 51006=urea_nitrogen
    50882=bicarbonate 51221=hematocrit 51265=platelets 51222=hemoglobin 50811=hemoglobin 50931=glucose 50809=glucose
    51301=wbc 50960=magnesium 50893=calcium 50970=phosphate 51275=ptt 51237=inr 50878=ast 50861=alt 50885=bilirubin
    50883=bilirubin_direct 50863=alkaline_phosphatase 50820=ph 50802=base_excess 50818=paco2 50821=pao2 50813=lactate
    50862=albumin 50808=ionized_calcium 51003=troponin_t 51002=troponin_i 51214=fibrinogen 50889=crp"""
)
SPECIMEN_TYPE = 52033
URINE_ITEMS = (226557, 226558, 226559, 226560, 226561, 226563, 226564, 226565, 226567, 226584)
DRAIN_ITEMS = {
    226588: "Chest Tube #1",
    226589: "Chest Tube #2",
    226590: "L Pleural #1",
    226591: "L Pleural #2",
    226592: "Mediastinal",
    226593: "R Pleural #1",
    226595: "R Pleural #2",
}
INFUSION_ITEMS = _parse_items(
    """221906=Norepinephrine 221289=Epinephrine 221749=Phenylephrine 221662=Dopamine 222315=Vasopressin
    221653=Dobutamine 221986=Milrinone 222168=Propofol 221668=Midazolam 225150=Dexmedetomidine
    229420=Dexmedetomidine"""
)
TRANSFUSION_ITEMS = {
    225168: "Packed Red Blood Cells",
    220970: "Fresh Frozen Plasma",
    225170: "Platelets",
    225171: "Cryoprecipitate",
}
_VENTILATION, _DIALYSIS = "20124-4^Ventilation mode^LN", "99708-0^Renal replacement mode^LN"
SUPPORT_ITEMS = {
    225792: (_VENTILATION, "Invasive"),
    225794: (_VENTILATION, "Non-invasive"),
    225441: (_DIALYSIS, "Hemodialysis"),
    **dict.fromkeys((225802, 225803, 225809, 225955), (_DIALYSIS, "CRRT")),
}
"""The OBX-3 and OBX-5 at the start of each procedure."""
CHRONIC_DIAGNOSIS_PREFIXES = {9: ("585", "V451", "496", "4912", "571"), 10: ("N18", "Z992", "J44", "K70", "K74")}
"""By ICD version: chronic kidney, lung and liver disease. Other billing codes would be hindsight at admission."""
