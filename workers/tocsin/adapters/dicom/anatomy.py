"""Recognizes body parts and projections in the free text of headers and orders, in the common languages."""

# ruff: noqa: RUF001

import re
import unicodedata
from enum import Enum, auto

NOT_A_CHEST = "not a chest film (BodyPartExamined or the description)"
"""A reason not to score. The study is on the worklist only if its order is for the chest, or another image is."""


def _fold_text(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text.upper().translate({ord("Ł"): "L", ord("Ø"): "O", ord("Æ"): "AE"}))
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def _normalize_text(text: str) -> str:
    """Return the words of `text` in upper case and without accents. A plus sign or ampersand becomes AND."""
    return re.sub(r"[\W_]+", " ", re.sub("[+&]", " AND ", _fold_text(text))).strip()


def _compile_terms(terms: str) -> re.Pattern[str]:
    """Compile whitespace-separated regular expressions that match whole words.

    In a term, `~` stands for any letters, and `_` for an optional space. Digits may adjoin a term, as in CHEST1V.
    """
    patterns = []
    for term in _fold_text(terms).split():
        pattern = term.strip("~").replace("~", r"[^\W\d]*").replace("_", " ?")
        start, end = r"(?<![^\W\d])" * (not term.startswith("~")), r"(?![^\W\d])" * (not term.endswith("~"))
        patterns.append(f"{start}(?:{pattern}){end}")
    return re.compile("|".join(patterns))


# BodyPartExamined has 16 ASCII characters, so a word may be truncated (CHE) or have lost its accent (T?RAX).
# 710xx are the CPT codes of chest radiographs.
_CHEST = _compile_terms(
    """~CHEST~ X?CHES CHE$ CHST ~CXR~ ~THORAX~ ~TORAX~ T.{1,3}RAX THORAC~ THORAK~ TORAC~ TORAK~ TH?ORA?$ THX
    LUNG~ PULM~ POLMON~ POUMON~ HEART CARDIO~ MEDIASTIN~ PLEURA~ BRUSTKORB~ BROSTKORG~ BORST_KAS~ LONGEN KEUHKO~
    KLATK~ KLP PLUC~ HRUDN~ PLICE MELLKAS~ AKCIGER~ GOGUS PEITO PECHO POITRINE 710[1-4][0-9]
    ГРУДН~_КЛ~ ОГК ОГП ЛЕГК~ ΘΩΡΑΚ~ ~胸~ ~肺~ ~흉부~ ~صدر~ ~חזה~"""
)
_CHEST_WALL = _compile_terms(
    "RIBS? RIB_CAGE STERN(UM|AL|ON|O) ESTERN~ RIPPE~ COSTAL~ COSTILLA~ COSTELA~ COSTE COTES? РЕБР~ РЕБЕР ~肋~"
)
# Matched before the chest terms, which the names of the thoracic spine contain.
_THORACIC_SPINE = _compile_terms(
    """TH?ORA[CK]~_(AND_)?(LUMB~_)?SPINE? TH?ORA[CK]O_L[OU]MB~ (SPINE|COLUMNA|COLUNA|COLONN[AE]|RACHI~)_TH?ORA[CK]~
    ~胸椎~ ~胸腰椎~"""
)
_OTHER_BODY_PART = _compile_terms(
    """ABD~ ADDOM~ KUB BAUCH~ BUIK~ PELVI~ BACINO BACIA BASSIN BECKEN~ BEKKEN BACKEN~ MIEDNIC~ SACR(UM|O~) COCCYX
    HIPS? HANCHES? HU(E)?FT~ CADERAS? QUADRIL HEUP FEMUR FEMORE THIGH OBERSCHENKEL~ UNTERSCHENKEL~
    KNEES? KNIE~ GENOUX? RODILLAS? JOELHOS? GINOCCHI~ KOLAN~ PATELLA TIB(IA)?_FIB~ TIBIA FIBULA
    (LOWER|UPPER)?LEGS? JAMBES? PIERNAS? PERNA GAMBA ANKLES? CHEVILLES? TOBILLOS? TORNOZELO CAVIGLIA SPRUNGGELENK~ OSG
    FOOT FEET PIEDS? PIEDE FUSS VOET TOES? CALCANE~ HEEL
    SHOULDERS? EPAULES? SCHULTER~ HOMBROS? OMBRO SPALLA SCHOUDER SCAPULA CLAVIC~ KLAVIKULA (AC|SI|TM)_JOINTS?
    HUMERUS H?OMERO H?UMERO (OBER|UNTER|FORE|UPPER)ARM AVANT_BRAS (ANTE)?BRAZO ELBOWS? COUDES? CODO COTOVELO GOMITO
    ELL(EN)?BOGEN~ ELLEBOOG WRISTS? POIGNETS? MUNECA PUNHO POLSO HANDS? HANDGELENK~ FINGERS? THUMB DOIGTS? DEDOS?
    SKULL HEAD CRAN(E|EO|IO|IUM) SCHA(E)?DEL~ SCHEDEL SINUS(ES)? ORBITS? MANDIB~ MAXILL~ JAW FACIAL NASAL DENTAL
    NECK CUELLO ~SPINE LUMBAR~ LOMBA(R|IRE|RE) LUMBOSACR~ CERVICAL~ RACHI(S|DE) COLUMNA COLUNA [HBL]WS [CL]WK
    ~WIRBELS~ KREGOSLUP~ SCOLIOS~ EXTREMIT~ (UP|LOW)_EXM (UPPER|LOWER)_LIMB BREAST MAMM~
    ЖИВОТ~ БРЮШН~ ТАЗ~ КОЛЕН~ СТОП[АЫ] КИСТ[ЬИ] ЧЕРЕП~ ПОЗВОНОЧ~ ПЛЕЧ~
    ~腹~ ~骨盆~ ~骨盤~ ~膝~ ~椎~ ~頭部~ ~头颅~ ~关节~ ~関節~ ~복부~ ~무릎~"""
)
# In a description, these are more often words of another meaning or language.
_AMBIGUOUS_BODY_PART = _compile_terms("MAINS? MANO MAO PIE PE ARM BRAS COU COLLO HALS ANCA ENKEL POLS FOT FACE MAMA")
_FRONTAL = _compile_terms("A_P P_A FRONT~ ANTERO_POST~ POSTERO_ANT~ FACE F_PROFIL FRENTE ПРЯМ~ ~正~ ~정면~")
_LATERAL = _compile_terms(
    """L?LAT RLAT LL RL LATERAA?L~ LATERO_LAT~ PROFIL~ PERFIL SEITL~ SEITE?N?_AUFN~ SEITE?N?BILD SIDE_VIEW ZIJDELINGS~
    DWARS SIDO~ SIDA SIVU~ BOCZN~ BOCN~ BOK OLDAL~ YAN БОК БОКОВ~ ΠΛΑΓΙ~ ~側面~ ~側位~ ~側像~ ~侧~ ~측면~"""
)
_OBLIQUE_OR_DECUBITUS = _compile_terms(
    """[LR]LD [LR]LO [LR][AP]O OBL OBLI[QC]~ SCHRA(E)?G~ SKOSN~ КОСАЯ КОСОЙ ~斜位~ DE[CK]UB~ ~SEITENLAGE"""
)
# In the Romance languages, "decubitus" alone does not mean lying on one side.
_SUPINE_OR_PRONE = _compile_terms("DECUB~_(SUPIN|DORSAL|PRON|VENTRAL)~")
_TRAILING_CONJUNCTION = re.compile(
    r" (?:AND|WITH|W|INCL\w*|ET|AVEC|UND|U|MIT|Y|E|CON|COM|EN|OCH|OG|I|И)(?: LEFT| RIGHT)? $"
)


class BodyPart(Enum):
    CHEST = auto()
    CHEST_WALL = auto()
    OTHER = auto()


def find_body_parts(text: str, *, is_body_part_field: bool = False) -> set[BodyPart]:
    """Return the body parts that `text` names. A placeholder or an unknown word names none."""
    words, spine_count = _THORACIC_SPINE.subn(" ", _normalize_text(text))
    matches = {
        BodyPart.CHEST: _CHEST.search(words),
        BodyPart.CHEST_WALL: _CHEST_WALL.search(words),
        BodyPart.OTHER: spine_count
        or _OTHER_BODY_PART.search(words)
        or (is_body_part_field and _AMBIGUOUS_BODY_PART.fullmatch(words)),
    }
    return {body_part for body_part, match in matches.items() if match}


def is_chest_procedure(text: str) -> bool:
    return bool(find_body_parts(text) - {BodyPart.OTHER})


def is_frontal_view(text: str, *, is_view_field: bool = False) -> bool | None:
    """Return None if `text` names no view, or several, as "PA and lateral" and "chest with lateral" do.

    A view field describes one image, so there "AP oblique" is one view.
    """
    words = _SUPINE_OR_PRONE.sub(" ", _normalize_text(text))
    is_frontal, is_oblique = bool(_FRONTAL.search(words)), _OBLIQUE_OR_DECUBITUS.search(words)
    if not (other_view := is_oblique or _LATERAL.search(words)):
        return is_frontal or None
    if is_oblique and is_view_field:
        return False
    return None if is_frontal or _TRAILING_CONJUNCTION.search(words, 0, other_view.start()) else False
