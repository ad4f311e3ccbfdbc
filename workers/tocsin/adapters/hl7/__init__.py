"""HL7 v2 parsing, and the MLLP listener."""
