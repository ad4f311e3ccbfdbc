"""Writes minimal PDF files."""

SCAN = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 80> EI Q"
# The password hashes match no password.
_ENCRYPTION = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >> /ID [<00> <00>]"


def _build_page_content(page):
    if isinstance(page, str):
        return page
    return "BT /F1 10 Tf 12 TL 72 720 Td " + " ".join(f"({line}) Tj T*" for line in page) + " ET"


def build_pdf(*pages, is_encrypted=False):
    """Each page is a list of lines, or a content stream such as `SCAN`."""
    children = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{children}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for content in map(_build_page_content, pages):
        resources = "/MediaBox [0 0 612 792] /Resources << /Font << /F1 3 0 R >> >>"
        objects.append(f"<< /Type /Page /Parent 2 0 R {resources} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    text, offsets = "%PDF-1.4\n", ""
    for number, source in enumerate(objects, 1):
        offsets += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{source}\nendobj\n"
    trailer = f"<< /Size {len(objects) + 1} /Root 1 0 R {_ENCRYPTION * is_encrypted} >>"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{offsets}"
    return f"{text}{table}trailer\n{trailer}\nstartxref\n{len(text)}\n%%EOF\n".encode()
