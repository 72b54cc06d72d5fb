"""How far a matching can be trusted: whether alternative plans agree, and whether the shapes are alike at all."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from .coarse import Grouping, RegionMatch, View
from .geometry import principal_axes
from .hints import Evidence
from .linked import LinkedFit
from .profiles import Profiles
from .sample import ModalitySample
from .tuning import TUNING


@dataclass(frozen=True)
class Diagnosis:
    """Why a matching is or is not settled.

    `fit` is the correlation of the similarities of matched pairs, and `imbalance` the root mean square log factor by
    which regions had to be reweighted. `agreement` is the mean over cells of how well other plans agree, and
    `doubtful` the share of cells on which they do not. `support` is the trust that the fit or the hints earn, 0 to 1.
    """

    fit: float
    imbalance: float
    agreement: float
    doubtful: float
    support: float

    @property
    def unlike(self) -> bool:
        """Whether the modalities fit each other no better than unrelated ones do."""
        return self.support < 0.5

    @property
    def contested(self) -> bool:
        """Whether quite different matchings fit about as well."""
        return self.doubtful > TUNING.max_doubtful

    @property
    def ambiguous(self) -> bool:
        """Whether the data leave the matching unsettled."""
        return self.unlike or self.contested


def required_fit(imbalance: float) -> float:
    """Return the fit that tells related modalities from unrelated ones."""
    return float(np.interp(imbalance, TUNING.imbalances, TUNING.required_fits))


def _fit_and_imbalance(matches: list[RegionMatch]) -> list[float]:
    return np.mean([(match.fit, match.imbalance) for match in matches], axis=0).tolist()


def support_of_shapes(matches: list[RegionMatch]) -> float:
    """Return the trust that structure alone earns."""
    fit, imbalance = _fit_and_imbalance(matches)
    return float(expit((fit - required_fit(imbalance)) / TUNING.fit_noise))


def diagnose_links(metacells: list[Grouping], profiles: list[Profiles], prior: np.ndarray, fit: LinkedFit) -> Diagnosis:
    """Describe a plan that rests on links, by how near their correlation across it comes to what noise allows.

    It falls short where one side holds only some of the other's types, as its noise is then scaled to their range.
    Support also falls where a side has so few and shallow cells that its neighbourhoods are mostly chance.
    """
    weights = prior * np.sqrt(profiles[0].reliability * profiles[1].reliability) + 1e-12
    signals = [np.mean(own.reliability**2) for own in profiles]
    allowed = np.sqrt(np.prod([own / (own + (1 - own) / TUNING.cells_averaged) for own in signals]))
    agreement = float(np.average(fit.correlations, weights=weights) / max(allowed, 1e-9))
    real = np.sqrt(min(own.beyond_chance for own in profiles))
    support = float(real * np.interp(agreement, TUNING.link_agreements, (0, 1)))
    return Diagnosis(
        *View(metacells[0], metacells[1], None).fit_and_imbalance(fit.plan), min(agreement, 1), 0.0, support
    )


def diagnose(
    sides: tuple[ModalitySample, ModalitySample],
    evidence: Evidence | None,
    matches: list[RegionMatch],
    answer: list[np.ndarray],
    rng: np.random.Generator,
    by_distances: bool = False,
) -> tuple[list[np.ndarray], Diagnosis]:
    """Judge an answer, given as a plan in each view. Returns every cell's reliability, and the diagnosis.

    The diagnosis asks whether another plan fits as well. Reliability asks more: the right plan often fits a little
    worse than the best, and much worse if the answer rests only `by_distances` between separated clusters.
    """
    fit, imbalance = _fit_and_imbalance(matches)
    strength = 0.0 if evidence is None else evidence.strength
    least = TUNING.cluster_score_noise * by_distances
    n = min(len(side.rows) for side in sides)
    margin = TUNING.plan_noise + TUNING.cell_noise / n
    scales = [(max(TUNING.score_noise, least), TUNING.tolerance), (max(margin, least), TUNING.label_tolerance)]
    agreed, likely = _agreement(sides, matches, answer, TUNING.size_spread * imbalance, scales, rng)
    chance = max(float(np.interp(fit, TUNING.fits, TUNING.chances)) * n / (n + TUNING.half_trusted_cells), strength)
    reliability = [
        side.ties @ (chance * own).astype(np.float32) * ~side.blank for side, own in zip(sides, likely, strict=True)
    ]
    # One side may rightly have regions to spare, on which no two plans need agree.
    agreement, doubtful = max(own.mean() for own in agreed), min((own < TUNING.doubtful).mean() for own in agreed)
    return reliability, Diagnosis(
        fit, imbalance, float(agreement), float(doubtful), max(support_of_shapes(matches), strength)
    )


def _agreement(
    sides: tuple[ModalitySample, ModalitySample],
    matches: list[RegionMatch],
    answer: list[np.ndarray],
    spread: float,
    scales: list[tuple[float, float]],
    rng: np.random.Generator,
) -> list[list[np.ndarray]]:
    """Return how well the alternatives agree with `answer` on each side's sample, for each noise and tolerance.

    An alternative counts by how often it wins when the cells are resampled and whole regions grow or shrink by about
    `spread`. That is more where the compositions already differ, because sizes are then poor evidence.
    """
    smoothed = [_denoised(side) for side in sides]
    totals = [[np.zeros(len(side.rows)) for side in sides] for _ in scales]
    for match, plan in zip(matches, answer, strict=True):
        groupings, plans = (match.view.first, match.view.second), match.alternatives.plans
        gains = sum(plans.sum(axis=2 - i) @ own.growth(spread, TUNING.draws, rng) for i, own in enumerate(groupings))
        # To first order, a change of weights moves a score only through its two marginal terms.
        scores = match.alternatives.scores[:, None] + 2 * TUNING.marginal_weight * gains
        for i, (others, own) in enumerate([(plans, plan), (plans.mT, plan.T)]):
            gaps = _destination_gaps(others, own, groupings[1 - i].average @ smoothed[1 - i])
            for total, (noise, tolerance) in zip(totals, scales, strict=True):
                wins = softmax(scores / noise, axis=0).mean(axis=1)
                total[i] += (wins @ np.exp(-gaps / tolerance))[groupings[i].groups] / len(matches)
    return totals


def _denoised(side: ModalitySample) -> np.ndarray:
    """Return denoised coordinates of the sample in which one dominant split does not hide a swap of smaller types."""
    places = side.geometry.smoother @ side.features
    places = places - places.mean(axis=0)
    variances, axes = principal_axes(places, places.shape[1])
    ceiling = np.minimum(variances, TUNING.max_axis_share * variances.sum())
    return places @ axes * np.sqrt(ceiling / (variances + 1e-12) / (ceiling.sum() + 1e-12))


def _destination_gaps(alternatives: np.ndarray, plan: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return, for each alternative and row, the squared distance between where it and the plan send the row."""

    def destinations(plans: np.ndarray) -> np.ndarray:
        return plans @ places / (plans.sum(axis=-1, keepdims=True) + 1e-30)

    return ((destinations(alternatives) - destinations(plan)) ** 2).sum(axis=-1)
