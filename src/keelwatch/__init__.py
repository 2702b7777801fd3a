"""Keelwatch: incident management and observability for AI agents."""

__version__ = "0.1.0"
