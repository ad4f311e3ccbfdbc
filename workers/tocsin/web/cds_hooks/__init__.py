"""The CDS Hooks service: discovery, and cards for the `patient-view` hook."""
