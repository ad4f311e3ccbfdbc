"""Clients that deliver events to external systems: HL7 ORU, DICOM SR, FHIR and webhooks."""
