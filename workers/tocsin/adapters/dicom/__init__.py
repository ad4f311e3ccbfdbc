"""DICOM: receiving, fetching, validating and decoding images."""
