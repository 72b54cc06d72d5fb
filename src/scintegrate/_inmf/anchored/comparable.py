"""Whether the populations that a trial alignment laid on each other are the same, and so which batches may be joined.

They are if two batches have several cell types in common, since it is no accident if those fit at once. With one
population in common, its genes decide. A technical effect changes many a little, and a type has a few that are on or
off.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..._numerics.groups import group_chunks, group_sums
from .gene_effects import GeneEffects
from .parameters import Parameters
from .sample import UnitRowSample

_MOST_TESTED = 32  # partners of a batch, which keeps the work linear in the batches
_BULK_GENES, _MARKERS = 100, 5  # the most precise show the bulk's spread, and a few on each side outvote any one gene
_MEDIAN_CHI_SQUARE = 0.455
_SKETCHED, _LEAST_SKETCHED = 100_000, 96  # sums for all batches, and for one: up to 50 batches keep 2,000 genes apart


def comparable_batches(
    sample: UnitRowSample,
    membership: NDArray,
    effects: GeneEffects,
    measured: NDArray[np.bool_],
    parameters: Parameters,
) -> NDArray[np.bool_]:
    """Return batches x batches. `sample` holds square roots, and `membership` is of the populations of `effects`."""
    sizes, profiles, rng = effects.sizes, effects.profiles, np.random.default_rng(0)
    shares, present = sizes / sample.sizes[:, None], sizes / (sizes + 1)
    noise = effects.variances(profiles) / sizes.sum(axis=0).clip(1)[:, None]
    pairs = zip(profiles, noise, strict=True)
    markers = np.array([_marker_share(own, profiles, error + noise, parameters) for own, error in pairs])
    distinct = np.array([markers > parameters.marker_share, markers > parameters.marker_share / 2])
    members = dict(group_chunks(sample.batches, len(sample.batches)))
    order = np.argsort([rows[0] for rows in members.values()])  # so that the batches' names play no part
    contrasts = _Contrasts(sample, membership, effects, members)

    def matched(batches: NDArray, compositions: NDArray) -> tuple[NDArray, NDArray]:
        """Return the means of these batches had they these compositions, and the variances of those means."""
        weights = [
            membership[members[batch]] @ (own / sizes[batch]) for batch, own in zip(batches, compositions, strict=True)
        ]
        cells, ends = np.concatenate([members[batch] for batch in batches]), np.cumsum([0, *map(len, weights)])
        mean = sparse.csr_array((np.concatenate(weights), np.arange(len(cells)), ends))
        rows = sample.matrix(cells)
        means, squares = ((mean @ each).toarray() for each in (rows, rows.power(2)))
        return means, (squares - means**2).clip(0) * np.array([own @ own for own in weights])[:, None]

    comparable = np.eye(len(sizes), dtype=bool)
    for place, batch in enumerate(order[:-1], 1):
        others = order[place:]
        common = np.minimum(shares[batch], shares[others]) + 1e-12
        common /= common.sum(axis=1, keepdims=True)
        overlapping = (
            np.maximum(present[others] @ shares[batch], shares[others] @ present[batch]) > parameters.least_share
        )
        # The chances that two of the cells in common are of distant types, and of at least near ones.
        chances = (common @ distinct * common).sum(axis=2) * overlapping
        chances *= contrasts.correlations(batch, others, common) > parameters.alike_contrasts
        passed, varied = chances[0] > parameters.least_share, chances[1] > 2 * parameters.least_share
        # A few cells cannot show that they differ, and hardly pull on others.
        passed |= np.minimum(sample.sizes[batch], sample.sizes[others]) < parameters.half_trusted_size
        if len(doubtful := rng.permutation(np.flatnonzero(~passed))[:_MOST_TESTED]):
            # Batches that the trial left apart are compared as wholes.
            partners, near, common = others[doubtful], overlapping[doubtful, None], common[doubtful]
            own, own_errors = matched(np.full(len(partners), batch), np.where(near, common, shares[batch]))
            theirs, errors = matched(partners, np.where(near, common, shares[partners]))
            both = measured[batch] & measured[partners]
            compared = own * both, theirs * both, (own_errors + errors) * both
            # Distant types differ mostly in markers. Near ones have few, but those stand far out from the other genes.
            distant = _marker_share(*compared, parameters) > parameters.marker_share
            passed[doubtful] = ~distant & (varied[doubtful] | (_outlying(*compared) <= parameters.outlying))
        comparable[batch, others] = comparable[others, batch] = passed
    return comparable


class _Contrasts:
    """How the populations differ from each other in each batch's own cells.

    A trial lays even unrelated batches on each other, and their difference then makes the populations seem distinct.
    But only types that both really have differ in the same way in both.
    """

    def __init__(
        self, sample: UnitRowSample, membership: NDArray, effects: GeneEffects, members: dict[int, NDArray]
    ) -> None:
        # Every pair is compared, so many batches get their genes added up with random signs, which keeps products.
        width, rng = max(_LEAST_SKETCHED, _SKETCHED // len(members)), np.random.default_rng(0)
        signs = rng.choice(np.array([-1, 1], np.float32), (sample.n_genes, 1))
        sums = rng.permutation(sample.n_genes) % width

        def describe(batch: int) -> tuple[NDArray, NDArray]:
            means = sample.matrix(members[batch]).T @ (membership[members[batch]] / effects.sizes[batch])
            return group_sums(means * signs, sums).T, means.T @ means

        self._means, self._grams = map(
            partial(np.array, order="C"), zip(*sample.pool.map(describe, range(len(members))), strict=True)
        )

    def correlations(self, batch: int, others: NDArray[np.intp], common: NDArray) -> NDArray:
        """Return that of one batch's population means with each other batch's, weighted by the shares in common."""
        shares = common.astype(np.float32)

        def variances(grams: NDArray) -> NDArray:
            return ((grams.diagonal(0, -2, -1) - (shares[:, None] @ grams)[:, 0]) * shares).sum(axis=1).clip(0)

        own, theirs = self._means[batch], self._means[others]
        products = (np.vecdot(own, theirs) * shares).sum(axis=1)
        products -= ((shares @ own) * (shares[:, None] @ theirs)[:, 0]).sum(axis=1)
        return np.asarray(products / (np.sqrt(variances(self._grams[batch]) * variances(self._grams[others])) + 1e-6))


def _marker_share(own: NDArray, theirs: NDArray, errors: NDArray, parameters: Parameters) -> NDArray:
    """Return the share of the squared difference in genes that are on in one profile and off in the other.

    It is halved if those are all on in the same one, as a response or contamination would have it.
    """
    squares, ratio = (own - theirs) ** 2 - errors, parameters.on_off_ratio
    clear = np.sqrt(errors)
    up, down = (
        (squares * on).sum(axis=1).clip(0) for on in (own > ratio * theirs + clear, theirs > ratio * own + clear)
    )
    return np.asarray(
        (np.sqrt(up) + np.sqrt(down)) ** 2 / 2 / (np.maximum(squares.sum(axis=1), errors.sum(axis=1)) + 1e-12)
    )


def _outlying(own: NDArray, theirs: NDArray, errors: NDArray) -> NDArray:
    """Return by how many deviations of the genes' log ratios both the highest and the lowest few stand out."""
    pseudo = np.sqrt(errors) + 1e-12
    logs, noise = np.log((own + pseudo) / (theirs + pseudo)), (2 * pseudo / (own + theirs + 1e-13)) ** 2
    precise = np.argsort(noise, axis=1)[:, :_BULK_GENES]
    best, best_noise = (np.take_along_axis(each, precise, 1) for each in (logs, noise))
    centre = np.median(best, axis=1, keepdims=True)
    bulk = np.median((best - centre) ** 2 / _MEDIAN_CHI_SQUARE - best_noise, axis=1, keepdims=True).clip(0)
    scores = np.sort((logs - centre) / np.sqrt(bulk + noise), axis=1)
    return np.minimum(-scores[:, :_MARKERS].mean(axis=1), scores[:, -_MARKERS:].mean(axis=1))
