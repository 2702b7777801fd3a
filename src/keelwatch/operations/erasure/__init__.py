"""Deletes runs on request, for privacy, with what was copied from them."""


def __getattr__(name: str) -> object:
    if name != "Eraser":
        raise AttributeError(name)
    from keelwatch.operations.erasure.eraser import Eraser

    return Eraser
