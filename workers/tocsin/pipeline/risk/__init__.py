"""The risk stage: the only writer of charts and alerts."""
