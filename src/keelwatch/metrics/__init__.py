"""Rollups, and the one definition of every aggregate figure."""
