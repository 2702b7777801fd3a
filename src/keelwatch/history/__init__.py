"""Reading stored runs and their events."""
