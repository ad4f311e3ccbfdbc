"""Parses PubMed and PubMed Central XML."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tocsin_models.diagnosis.mining import Publication

_RETRACTION_TYPES = ("Retracted Publication", "Retraction of Publication", "Retraction Notice")
# A paper's introduction and discussion name many diseases that its patient did not have.
_EXCLUDED_SECTION_TITLES = ("intro", "background", "discussion", "conclusion", "acknowledg", "supplement", "literature")


def _extract_text(element: Element, *paths: str) -> str:
    return "\n".join("".join(match.itertext()).strip() for path in paths for match in element.iterfind(path))


def parse_pubmed_article(article: Element) -> Iterator[Publication]:
    key = f"PMID:{_extract_text(article, 'MedlineCitation/PMID')}"
    if any(publication_type.text in _RETRACTION_TYPES for publication_type in article.iterfind(".//PublicationType")):
        yield Publication(key)
    else:
        headline = _extract_text(article, ".//ArticleTitle", ".//Keyword", ".//DescriptorName[@MajorTopicYN='Y']")
        yield Publication(key, headline, _extract_text(article, ".//Abstract/AbstractText"))


def parse_deletions(deletions: Element) -> Iterator[Publication]:
    return (Publication(f"PMID:{pmid.text}") for pmid in deletions.iterfind("PMID"))


def parse_pmc_article(article: Element) -> Iterator[Publication]:
    """Yield the article, keyed by its PubMed id if it has one, so that the full text replaces the abstract."""
    metadata_path = "front/article-meta"
    ids = {
        element.get("pub-id-type"): (element.text or "").strip()
        for element in article.iterfind(f"{metadata_path}/article-id")
    }
    pmc_id = (ids.get("pmcid") or ids.get("pmc") or "").removeprefix("PMC")
    key = f"PMID:{ids['pmid']}" if ids.get("pmid") else f"PMC{pmc_id}" if pmc_id else ids.get("doi")
    if not key:
        raise ValueError("an article has no PubMed id, PMC id or DOI")
    sections = [
        element
        for element in article.iterfind("body/sec")
        if not any(word in _extract_text(element, "title").lower() for word in _EXCLUDED_SECTION_TITLES)
    ]
    text = "\n".join(
        [
            _extract_text(article, f"{metadata_path}/abstract//p", "body/p"),
            *(_extract_text(element, ".//p") for element in sections),
        ]
    )
    yield Publication(
        key, _extract_text(article, f"{metadata_path}/title-group/article-title", f"{metadata_path}//kwd"), text
    )
