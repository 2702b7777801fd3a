"""Incidents, the directives that act on runs, and the outbox that reaches people."""
