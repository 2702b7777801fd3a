"""Event types, and the pure fold of events into the state of a run."""
