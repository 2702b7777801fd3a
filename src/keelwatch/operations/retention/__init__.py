"""Removes old data in small batches, so that disk use levels off and ingest hardly notices."""
