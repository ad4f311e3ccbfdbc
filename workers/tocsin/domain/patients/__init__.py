"""Facts, and the fold that turns them into a patient's chart."""
