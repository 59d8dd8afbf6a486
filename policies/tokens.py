"""Token counts, as far as policies need them."""

from collections.abc import Callable

CountTokens = Callable[[str], int]

# Providers bill an image by its area, up to about this much. The length of its base64 says nothing.
IMAGE_TOKENS = 1_200


def estimate_tokens(text: str) -> int:
    """Bytes track tokens across scripts better than characters do."""
    return (len(text.encode(errors="surrogatepass")) + 3) // 4
