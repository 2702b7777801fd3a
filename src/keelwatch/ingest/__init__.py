"""From wire formats to stored events: the write path."""
