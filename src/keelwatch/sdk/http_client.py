"""An HTTP client for a Keelwatch server or a model. Importing it loads httpx, which is slow."""

import httpx


def http_client(url: str, token: str | None, timeout: float, *, whose: str) -> httpx.Client:
    """Raises ValueError for an unusable address or token."""
    token = (token or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError(f"{whose} token must be made of printable ASCII characters")
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise ValueError(f"{whose} URL must start with http:// or https://")
    return httpx.Client(
        base_url=address,
        headers={"authorization": f"Bearer {token}"} if token else {},
        timeout=timeout,
        limits=httpx.Limits(max_keepalive_connections=20),  # No request waits for another.
        verify=address.scheme == "https",  # Loading certificates is slow, and HTTP uses none.
    )
