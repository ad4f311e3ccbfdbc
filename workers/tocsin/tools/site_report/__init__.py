"""The go-live validation report: a site's alert rates and accuracy."""
