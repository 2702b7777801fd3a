"""Deletes runs on request, for privacy, with what was copied from them."""
