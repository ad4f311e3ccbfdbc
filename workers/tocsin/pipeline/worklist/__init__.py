"""The radiology worklist: the order in which unread studies should be read."""
