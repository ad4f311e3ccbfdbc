"""The public page of a disease, a phenotype or a publication that a differential cites."""

import re
from urllib.parse import quote

_URLS_BY_ID_PATTERN = {
    r"PMID:(\d+)": "https://pubmed.ncbi.nlm.nih.gov/{}/",
    r"(PMC\d+)": "https://pmc.ncbi.nlm.nih.gov/articles/{}/",
    r"(10\.\d{4,9}/\S+)": "https://doi.org/{}",
    r"ORPHA:(\d+)": "https://www.orpha.net/en/disease/detail/{}",
    r"OMIM:(\d+)": "https://omim.org/entry/{}",
    r"HP:(\d{7})": "https://hpo.jax.org/browse/term/HP:{}",
}


def build_source_url(source_id: str | None) -> str | None:
    """Return None for any other kind of id, such as that of a site's own document."""
    if source_id and source_id.startswith(("https://", "http://")):
        return source_id
    for pattern, url in _URLS_BY_ID_PATTERN.items():
        if match := re.fullmatch(pattern, source_id or ""):
            return url.format(quote(match[1]))
    return None
