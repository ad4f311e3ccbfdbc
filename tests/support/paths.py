from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared" / "data"
RELEASED_IMAGE_MODEL = ROOT / "tests" / "models" / "imaging" / "released"
"""The heads and calibration that release a3b14c5 bundled. Never regenerate them."""
