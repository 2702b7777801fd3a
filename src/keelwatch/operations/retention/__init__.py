"""Removes old data in small batches, so that disk use levels off and ingest hardly notices."""


def __getattr__(name: str) -> object:
    if name != "Pruner":
        raise AttributeError(name)
    from keelwatch.operations.retention.pruner import Pruner

    return Pruner
