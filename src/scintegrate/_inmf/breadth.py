"""How far a batch may be corrected, given how much of the other cells' variety it holds."""

_ENOUGH = 0.5


def licence(own_spread: float, other_spread: float) -> float:
    """Return the share of a correction to make, from two total variances.

    A batch of one cell type cannot show whether it is shifted, or is a neighbouring type. Correcting it in full would
    smear it over its neighbours.
    """
    return 1.0 if own_spread >= _ENOUGH * other_spread else (own_spread / (_ENOUGH * other_spread)) ** 3
