"""The API's response bodies, which are also the pages' template variables. Field names are JSON keys.

They are TypedDicts: FastAPI validates and documents them, and a page renders 500 beds without validating each one.
"""
