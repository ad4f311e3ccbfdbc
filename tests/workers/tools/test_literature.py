import gzip
import json

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.commands import run_cli, run_cli_json
from tocsin.common.errors import SetupError
from tocsin.tools.literature.files import read_entries
from tocsin_models.diagnosis import index_writer
from tocsin_models.diagnosis.catalogue import Catalogue, Disease, read_annotations
from tocsin_models.diagnosis.disease_updates import DiseaseUpdater, Packet
from tocsin_models.diagnosis.index import LiteratureIndex
from tocsin_models.diagnosis.model import build_differential
from tocsin_schemas.records import DiagnosisRequest, Note

PUBMED = """<?xml version="1.0"?>
<!DOCTYPE PubmedArticleSet PUBLIC "-//NLM//DTD PubMedArticle//EN" "pubmed.dtd">
<PubmedArticleSet>{}</PubmedArticleSet>"""
ARTICLE = """<PubmedArticle><MedlineCitation><PMID Version="1">{}</PMID><Article>
<ArticleTitle>A child with <i>Quillon</i> syndrome</ArticleTitle>
<Abstract><AbstractText Label="CASE">Turquoise earwax and hiccups on stairs.</AbstractText></Abstract>
<PublicationTypeList><PublicationType>{}</PublicationType></PublicationTypeList>
</Article></MedlineCitation></PubmedArticle>"""
PMC = """<article><front><article-meta><article-id pub-id-type="pmc">77</article-id>
<title-group><article-title>Alport syndrome</article-title></title-group></article-meta></front><body>
<sec><title>Case</title><p>He had <bold>hematuria</bold>.</p></sec><sec><title>Discussion</title><p>Fabry.</p></sec>
</body></article>"""
NAMES = """<JDBOR><DisorderList><Disorder id="1"><OrphaCode>999001</OrphaCode><Name lang="en">Quillon syndrome</Name>
<SynonymList><Synonym lang="en">Stair hiccup disease</Synonym></SynonymList>
<ExternalReferenceList><ExternalReference><Source>OMIM</Source><Reference>999002</Reference>
<DisorderMappingRelation><Name lang="en">E (Exact mapping: the two concepts are equivalent)</Name>
</DisorderMappingRelation></ExternalReference></ExternalReferenceList></Disorder></DisorderList></JDBOR>"""
PHENOTYPES = """<JDBOR><HPODisorderSetStatusList><HPODisorderSetStatus><Disorder id="1"><OrphaCode>999001</OrphaCode>
<Name lang="en">Quillon syndrome</Name><HPODisorderAssociationList><HPODisorderAssociation>
<HPO><HPOId>HP:0000508</HPOId></HPO><HPOFrequency><Name lang="en">Very frequent (99-80%)</Name></HPOFrequency>
</HPODisorderAssociation></HPODisorderAssociationList></Disorder></HPODisorderSetStatus></HPODisorderSetStatusList></JDBOR>"""


@pytest.fixture
def parse_file(tmp_path):
    def write_and_parse(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_entries(tmp_path / name))

    return write_and_parse


def test_every_supported_format_is_parsed(parse_file):
    (article,) = parse_file("a.xml.gz", gzip.compress(PUBMED.format(ARTICLE.format(5, "Case Reports")).encode()))
    assert article[:3] == ("PMID:5", "A child with Quillon syndrome", "Turquoise earwax and hiccups on stairs.")
    deleted = parse_file(
        "b.xml",
        PUBMED.format(ARTICLE.format(5, "Retracted Publication") + "<DeleteCitation><PMID>6</PMID></DeleteCitation>"),
    )
    assert [entry[:3] for entry in deleted] == [("PMID:5", "", ""), ("PMID:6", "", "")]
    assert [(entry.id, entry.text.strip()) for entry in parse_file("c.nxml", PMC)] == [("PMC77", "He had hematuria.")]
    disease = parse_file("en_product1.xml", NAMES)[0].merge_entry(parse_file("en_product4.xml", PHENOTYPES)[0])
    assert (disease.same, disease.synonyms, disease.phenotypes) == (
        ("OMIM:999002",),
        ("Stair hiccup disease",),
        {"HP:0000508": 0.9},
    )
    packet = {"ORPHAcode": "1", "Label": "OBSOLETE: Old", "Synonyms": [{"Synonym": "Older"}]}
    assert parse_file("d.json", json.dumps({"Orphapacket": packet}))[0].is_withdrawn
    assert parse_file("e.csv", "Cases\r\nID;Text;Diagnosis\r\n7;Ptosis, mild;ORPHA:558\r\n;;\r\n")[0][:4] == (
        "7",
        "",
        "Ptosis, mild",
        ["ORPHA:558"],
    )
    assert parse_file("f.csv", "orpha_id,name,phenotypes\n9,New,HP:0000508 | HP:0001250\n")[0].phenotypes.keys() == {
        "HP:0000508",
        "HP:0001250",
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", PUBMED.format("<PubmedArticle>"), "mismatched tag"),
        ("a.xml", "<html/>", "no article or disease"),
        ("a.xml", NAMES.replace('"en"', '"fr"'), "English"),
        ("a.csv", "title\nx\n", "columns text"),
        ("a.csv", "orpha_id,name\nx,y\n", "line 2"),
        ("a.csv", "diagnosis,text\nBehçet disease,Ulcers\n".encode("cp1252"), 'line 2.*"CSV UTF-8"'),
        ("a.csv", "id,text\n1,Ulcers\n".encode("utf-16"), '"CSV UTF-8"'),
        ("a.csv", "id,text\n1,Fever, then ulcers\n", "line 2: it has more cells"),
        ("a.parquet", "no", "cannot be indexed"),
        ("a.json", "[]", "ORPHApacket"),
        ("a.pdf", "", "files that end in"),
    ],
)
def test_invalid_file_error_names_the_cause(parse_file, name, content, message):
    with pytest.raises(SetupError, match=message):
        parse_file(name, content)


def test_table_may_have_long_cells_and_another_encoding_in_unused_columns(parse_file):
    text = "Burning pain, in the feet. " * 10_000 + "\ufffd"
    content = b'id,reviewer,text\r\n1,Zo\xeb,"' + text.encode() + b'"\r\nid,reviewer,text\r\n'
    assert [(entry.id, entry.text) for entry in parse_file("a.csv", content)] == [("1", text)]


OMIM_REFERENCE = {"Source": "OMIM", "Reference": "999002", "DisorderMappingRelation": "E (Exact mapping)"}
DEFINITION = {"TextSectionType": "Definition", "Contents": "Hiccups <i>on</i> stairs."}


@pytest.mark.parametrize(
    "fields",
    [
        {
            "DisorderGroup": "Disorder",
            "ExternalReferences": [{"ExternalReference": OMIM_REFERENCE}],
            "AverageAgeOfOnsets": [{"AverageAgeOfOnset": {"value": "Adult"}}],
            "TextSections": [
                {"ValidationDate": "2026-01-01"},
                {"TextSection": {"TextSectionType": "Prognosis", "Contents": "Good."}},
                {"TextSection": DEFINITION},
            ],
            "Synonyms": "neant",
            "Phenotypes": [{"Phenotype": {"HPOId": "HP:0000508", "HPOFrequency": "Always present (100%)"}}],
        },
        {
            "DisorderType": {"value": "Disease"},
            "ExternalReferences": [OMIM_REFERENCE],
            "AverageAgeOfOnsets": {"AverageAgeOfOnset": [{"value": "Adult"}]},
            "TextSection": DEFINITION,
            "Phenotypes": [{"Phenotype": {"HPOId": "HP:0000508", "HPOFrequency": "Obligate (100%)"}}],
        },
    ],
    ids=["December 2026", "earlier"],
)
def test_orphapacket_layouts_give_the_same_disease(parse_file, fields):
    (packet,) = parse_file("a.json", json.dumps({"Orphapacket": {"ORPHAcode": "9", "Label": "Quillon", **fields}}))
    assert packet == Packet(
        "ORPHA:9", "Quillon", (), "Hiccups on stairs.", ("OMIM:999002",), (), {"HP:0000508": 1}, ("Adult",)
    )


DEPRECATED_XML = """<JDBOR><Disorder><OrphaCode>558</OrphaCode><Name lang="en">Marfan syndrome</Name><DisorderFlagList>
<DisorderFlag><Value>256</Value><Label>Deprecated entity</Label></DisorderFlag></DisorderFlagList>
<DisorderDisorderAssociationList><DisorderDisorderAssociation><RootDisorder cycle="true"/>
<TargetDisorder><OrphaCode>999001</OrphaCode></TargetDisorder>
<DisorderDisorderAssociationType><Name lang="en">Moved to</Name></DisorderDisorderAssociationType>
</DisorderDisorderAssociation></DisorderDisorderAssociationList></Disorder></JDBOR>"""
MOVE = {"Type": {"Name": "Moved to"}, "TargetDisorder": {"OrphaCode": "999001"}, "RootDisorder": {}}
DEPRECATED_DISORDER = {
    "OrphaCode": "558",
    "Name": "Marfan syndrome",
    "Active": "false",
    "SynonymList": {},
    "DisorderDisorderAssociationList": {"DisorderDisorderAssociation": MOVE},
}
DEPRECATED_JSON = json.dumps({"NJDBOR": {"DisorderList": {"Disorder": [DEPRECATED_DISORDER]}}})


@pytest.mark.parametrize(("name", "content"), [("a.xml", DEPRECATED_XML), ("a.json", DEPRECATED_JSON)])
def test_deprecated_entry_in_a_stored_index_gives_way_to_its_replacement(parse_file, name, content):
    released_content = b'{"ORPHA:558": {"id": "ORPHA:558", "name": "Marfan syndrome", "synonyms": ["Tall disease"]}}'
    updater = DiseaseUpdater(diseases := msgspec.json.decode(released_content, type=dict[str, Disease]))
    for entry in (*parse_file(name, content), *parse_file("b.xml", NAMES), Disease("ORPHA:558", onsets=("Adult",))):
        updater.add_entry(entry)
    catalogue = Catalogue(diseases)
    assert "ORPHA:558" not in catalogue.disease_indices
    replacement_index = catalogue.disease_indices["ORPHA:999001"]
    assert [catalogue.find_disease([alias]) for alias in ("ORPHA:558", "Tall disease")] == [replacement_index] * 2


def apply_packets(diseases, packets):
    """Return the ids that are omitted afterwards."""
    updater = DiseaseUpdater(diseases)
    for packet in packets:
        updater.add_entry(packet)
    updater.omit_unlisted_diseases()
    return {disease.id for disease in diseases.values() if disease.is_omitted}


def test_only_a_complete_release_of_packets_retires_the_entries_that_it_omits():
    diseases = {key: Disease(key, "Stored") for key in ("ORPHA:999001", "ORPHA:9999999")}
    annotated_ids = [key for key in read_annotations()[0] if key.startswith("ORPHA:") and key != "ORPHA:558"]
    release = [Packet(key, "Listed") for key in (*annotated_ids, "ORPHA:1000000")]
    assert apply_packets(diseases, release[-3000:]) == set()
    assert apply_packets(diseases, [*release, Packet("ORPHA:1000000", "Group", children=("ORPHA:999002",))]) == set()
    assert apply_packets(diseases, release) == {"ORPHA:558", "ORPHA:999001"}
    assert "ORPHA:558" not in Catalogue(diseases).disease_indices
    assert apply_packets(diseases, [Packet("ORPHA:558", "Marfan syndrome")]) == {"ORPHA:999001"}


def test_group_without_a_type_or_description_is_a_heading_unless_the_index_knows_its_type(parse_file):
    packets = [
        parse_file("a.json", json.dumps({"Orphapacket": {"DisorderGroup": "Group of disorders", **fields}}))[0]
        for fields in (
            {"ORPHAcode": "1", "Label": "Rare stair disorder"},
            {"ORPHAcode": "2", "Label": "Quillon syndrome"},
            {"ORPHAcode": "3", "Label": "Stair hiccups", "TextSections": [{"TextSection": DEFINITION}]},
        )
    ]
    assert apply_packets({"ORPHA:2": Disease("ORPHA:2", "Quillon syndrome")}, packets * 2) == {"ORPHA:1"}


def test_open_index_reflects_additions_and_deletions(parse_file, tmp_path):
    reader, writer = LiteratureIndex(tmp_path / "index"), LiteratureIndex(tmp_path / "index")

    def get_top_diagnosis():
        request = DiagnosisRequest(notes=[Note(name="", text="She has ptosis, and turquoise earwax on stairs.")])
        return build_differential(request, reader.load_search_data()).diagnoses[0]

    initial_manifest, _ = index_writer.add_entries(
        writer, parse_file("a.xml", PUBMED.format(ARTICLE.format(5, "Case Reports")))
    )
    assert get_top_diagnosis().name != "Quillon syndrome"
    assert "ORPHA:31825" in reader.load_search_data().names.diseases, "the bundled diseases underlie every index"
    with pytest.raises(SetupError):
        index_writer.add_entries(
            writer, (entry for content in (NAMES, "<cut") for entry in parse_file("b.xml", content))
        )
    assert writer.read_manifest() == initial_manifest

    index_writer.add_entries(writer, parse_file("b.xml", NAMES) + parse_file("c.xml", PHENOTYPES))
    assert (get_top_diagnosis().id, get_top_diagnosis().xrefs, get_top_diagnosis().evidence[-1].id) == (
        "ORPHA:999001",
        ["OMIM:999002"],
        "PMID:5",
    )
    _, counts = index_writer.add_entries(
        writer, parse_file("d.xml", PUBMED.format("<DeleteCitation><PMID>5</PMID></DeleteCitation>"))
    )
    assert counts["about_a_known_disease"] == 0 and "PMID:5" not in str(get_top_diagnosis().evidence)


def test_index_and_eval_commands_on_a_public_data_subset(shared_data, tmp_path):
    environment, text = {"TOCSIN_LITERATURE": str(tmp_path / "index")}, shared_data / "text"
    assert "no index" in run_cli("diagnose", text / "README.md", env=environment, status=1).stderr
    (counts,) = run_cli_json("index", "add", text / "orphanet.parquet", env=environment)
    assert counts["diseases_read"] == 9960
    queries = [row for row in pq.read_table(text / "dx_queries.parquet").to_pylist() if row["source"] == "mac302"]
    pq.write_table(pa.Table.from_pylist(queries), tmp_path / "queries.parquet")
    presentation, with_workup, added_finding = run_cli_json(
        "eval", "diagnosis", tmp_path / "queries.parquet", "--split", "val", env=environment
    )
    assert 0.15 < presentation["mrr"] < with_workup["mrr"] and added_finding["worse"] < 0.1 < added_finding["better"]
