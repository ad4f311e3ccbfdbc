import pytest
from pydicom import Dataset, uid

from tests.support.images import build_dataset
from tocsin.adapters.dicom.anatomy import NOT_A_CHEST, is_chest_procedure
from tocsin.adapters.dicom.header import extract_header
from tocsin.adapters.dicom.scope import NOT_A_RADIOGRAPH, OTHER_PART_OF_CHEST_STUDY


def check_tags(**tags):
    header = extract_header(build_dataset(**tags))
    return header.out_of_scope or header.flags


def build_sequence(**tags):
    item = Dataset()
    for keyword, value in tags.items():
        setattr(item, keyword, value)
    return [item]


@pytest.mark.parametrize(
    "body_part",
    [
        *("TÒRAX", "Tórax", "T?RAX", "TÒRAX".encode().decode("latin-1"), "TORACE", "POUMONS", "BRUSTKORB", "LUNGE"),
        *("KLATKA PIERSIOWA", "AKCİĞER", "Грудная клетка", "胸部", "흉부", "ΘΏΡΑΚΑΣ"),
        *("AP PORTABLE CHE", "PORTABLE AP THOR", "PORT CHEST", "CHESTABDOMEN", "NECK AND CHEST", "PCXR", "chest"),
    ],
)
def test_chest_is_recognized_in_any_language_or_truncated(body_part):
    assert check_tags(BodyPartExamined=body_part) == ()


@pytest.mark.parametrize("body_part", ["DEFAULT", "N/A", "0", "SPECIAL", "UNDEFINED", "PORTABLE", "RIBCAGE", "RIBS"])
def test_undecided_body_part_is_scored_and_flagged(body_part):
    assert check_tags(BodyPartExamined=body_part) == ("body_part_unknown",)


@pytest.mark.parametrize(
    "body_part",
    [
        *("KNEE", "GENOU", "Rodilla", "HÜFTE", "SCHÄDEL", "MAIN", "ABDOMENPELVIS", "LOW_EXM", "HIP JOINT", "腹部"),
        *("TSPINE", "THORACIC SPINE", "THORACOLUMBAR", "COLUMNA TORÁCICA", "BRUSTWIRBELSÄULE", "胸椎"),
    ],
)
def test_other_body_parts_are_not_scored(body_part):
    assert check_tags(BodyPartExamined=body_part) == NOT_A_CHEST


@pytest.mark.parametrize(
    ("body_part", "tags", "expected"),
    [
        ("DEFAULT", {"StudyDescription": "XR CHEST1V"}, ()),
        ("DEFAULT", {"ProcedureCodeSequence": build_sequence(CodeMeaning="Rx tórax")}, ()),
        ("DEFAULT", {"AnatomicRegionSequence": build_sequence(CodeMeaning="Chest")}, ()),
        ("DEFAULT", {"StudyDescription": "MAIN DEPARTMENT"}, ("body_part_unknown",)),
        ("DEFAULT", {"StudyDescription": "XR ANKLE"}, NOT_A_CHEST),
        ("ABDOMEN", {"StudyDescription": "XR CHEST PORTABLE"}, ("body_part_unknown",)),
        ("SKULL", {"SeriesDescription": "Thorax"}, ("body_part_unknown",)),
        (
            "HAND",
            {"RequestAttributesSequence": build_sequence(RequestedProcedureDescription="CXR")},
            ("body_part_unknown",),
        ),
        ("ABDOMEN", {"StudyDescription": "Abdomen series with chest"}, OTHER_PART_OF_CHEST_STUDY),
        ("", {"SeriesDescription": "Abdomen", "StudyDescription": "Chest"}, OTHER_PART_OF_CHEST_STUDY),
        ("SHOULDER", {"StudyDescription": "Ribs"}, OTHER_PART_OF_CHEST_STUDY),
    ],
)
def test_descriptions_decide_an_unknown_or_contradicted_body_part(body_part, tags, expected):
    assert check_tags(BodyPartExamined=body_part, **tags) == expected


@pytest.mark.parametrize("keyword", ["ViewPosition", "SeriesDescription", "ProtocolName", "StudyDescription"])
@pytest.mark.parametrize(
    "view",
    [
        *("THORAX PROFIL", "Thorax seitlich", "Thorax seitl.", "TÓRAX PERFIL", "Torace laterale", "Thorax lateraal"),
        *("LATERO-LATERALE", "zdjęcie boczne", "боковая", "胸部側面", "胸部侧位", "Thorax schräg", "OBLICUA", "LAT2"),
        "W Chest Lat",
    ],
)
def test_lateral_or_oblique_view_is_recognized_in_any_language(keyword, view):
    assert check_tags(**{"ViewPosition": None, keyword: view}) == "not a frontal view"


@pytest.mark.parametrize(
    ("description", "flags"),
    [
        *((text, ()) for text in ("THORAX FACE", "Thorax p.a.", "Tórax frente", "胸部正面", "AP decúbito supino")),
        *(
            (text, ("view_unknown",))
            for text in (
                *("THORAX FACE ET PROFIL", "Thorax F+Profil", "Thorax pa/seitlich", "Chest with lateral", "胸部正侧位"),
                *("Tórax decúbito dorsal", "Ribs bilateral", "Chest bed side", "Chest + left lat", "Thorax au lit"),
            )
        ),
    ],
)
def test_description_of_a_frontal_view_or_of_several_views_is_scored(description, flags):
    assert check_tags(ViewPosition=None, SeriesDescription=description) == flags


def test_oblique_coded_view_is_not_frontal():
    coded_view = build_sequence(CodeMeaning="antero-posterior oblique")
    assert check_tags(ViewPosition=None, ViewCodeSequence=coded_view) == "not a frontal view"


@pytest.mark.parametrize("intent", [None, "", "FOR PRESENTATION"])
def test_for_processing_class_is_not_scored(intent):
    assert "raw" in check_tags(SOPClassUID=uid.DigitalXRayImageStorageForProcessing, PresentationIntentType=intent)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"Modality": "OT"}, ()),
        ({"Modality": "dx"}, ()),
        ({"Modality": "MG"}, NOT_A_RADIOGRAPH),
        ({"Modality": "OT", "SOPClassUID": uid.SecondaryCaptureImageStorage}, ()),
        ({"Modality": "OT", "SOPClassUID": uid.SecondaryCaptureImageStorage, "ViewPosition": None}, NOT_A_RADIOGRAPH),
        ({"Modality": None, "SOPClassUID": uid.CTImageStorage}, NOT_A_RADIOGRAPH),
    ],
)
def test_sop_class_decides_an_uninformative_modality(tags, expected):
    assert check_tags(**tags) == expected


def test_placeholder_acquisition_date_does_not_make_the_image_a_prior():
    assert extract_header(build_dataset(AcquisitionDate="19000101")).acquired == "20260504080000"


@pytest.mark.parametrize(
    ("procedure", "is_chest"),
    [("71045", True), ("XCHES", True), ("IMG12 XR Ribs left", True), ("73560 XR Knee", False), ("", False)],
)
def test_chest_order_is_recognized_by_code_or_text(procedure, is_chest):
    assert is_chest_procedure(procedure) is is_chest
