"""Detection of complications in notes: high-recall candidates, then a decision on each."""
