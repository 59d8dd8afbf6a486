"""Dividing a budget among files."""

from collections.abc import Collection


def fair_share(sizes: Collection[int], budget: int) -> int:
    """The largest cap under which the sizes fit the budget: small files stay whole, and large ones share the rest."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := budget // (len(sizes) - done)):
            return share
        budget -= size
    return max(sizes, default=0)
