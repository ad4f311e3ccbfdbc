"""A linear sentence classifier that finds major events and code statuses in wordings that the rules lack."""
