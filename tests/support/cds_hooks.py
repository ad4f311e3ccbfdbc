"""A CDS Hooks client."""

import base64
import json
import time
import uuid

from joserfc import jws
from joserfc.jwk import ECKey, OctKey, RSAKey

ISSUER = "https://ehr.invalid/"
MRN_SYSTEM = "urn:oid:1.2.3.4"
KEYS = {"ES384": ECKey.generate_key("P-384", {"kid": "ES384"}), "RS384": RSAKey.generate_key(2048, {"kid": "RS384"})}


def _encode_segment(values):
    content = json.dumps({name: value for name, value in values.items() if value is not None}).encode()
    return base64.urlsafe_b64encode(content).rstrip(b"=")


def create_token(audience, header=None, **claims):
    """A header field or a claim that is None is omitted."""
    algorithm, now = (header or {}).get("alg", "ES384"), int(time.time())
    header = {"alg": algorithm, "typ": "JWT", "kid": algorithm} | (header or {})
    claims = {"iss": ISSUER, "aud": audience, "exp": now + 300, "iat": now, "jti": str(uuid.uuid4())} | claims
    signing_input = b".".join(map(_encode_segment, (header, claims)))
    key = KEYS.get(algorithm) or OctKey.generate_key(256)
    signature = b"" if algorithm == "none" else jws.JWSRegistry.algorithms[algorithm].sign(signing_input, key)
    return (signing_input + b"." + base64.urlsafe_b64encode(signature).rstrip(b"=")).decode()


def build_request(record_number, user="Practitioner/7", **patient_fields):
    identifier = {"system": MRN_SYSTEM, "value": record_number}
    patient = {"resourceType": "Patient", "id": "e1", "identifier": [identifier], "birthDate": "1955-02-03"}
    return {
        "hook": "patient-view",
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": user, "patientId": "e1"},
        "prefetch": {"patient": patient | patient_fields},
    }
