"""Keeping a server healthy for years: retention, erasure, backups, audit and its own metrics."""
