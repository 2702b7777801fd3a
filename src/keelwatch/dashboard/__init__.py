"""The board. It has no SQL and works out no figures: pages call what the REST routes call."""
