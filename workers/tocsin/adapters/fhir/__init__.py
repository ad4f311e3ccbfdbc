"""Reads FHIR R4 JSON into the same facts as HL7 v2."""
