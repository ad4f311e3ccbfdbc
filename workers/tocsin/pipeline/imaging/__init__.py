"""The imaging stage: fetches, decodes and scores chest X-rays."""
