"""How far a matching can be trusted: whether alternative plans agree, and whether the shapes are alike at all."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from .coarse import RegionMatch
from .geometry import principal_axes
from .hints import Evidence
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


def required_fit(imbalance: float) -> float:
    """Return the fit that tells related modalities from unrelated ones."""
    return float(np.interp(imbalance, TUNING.imbalances, TUNING.required_fits))


def _fit_and_imbalance(matches: list[RegionMatch]) -> list[float]:
    return np.mean([(match.fit, match.imbalance) for match in matches], axis=0).tolist()


def support_of_shapes(matches: list[RegionMatch]) -> float:
    """Return the trust that structure alone earns."""
    fit, imbalance = _fit_and_imbalance(matches)
    return float(expit((fit - required_fit(imbalance)) / TUNING.fit_noise))


def diagnose(
    sides: tuple[ModalitySample, ModalitySample],
    evidence: Evidence | None,
    matches: list[RegionMatch],
    answer: list[np.ndarray],
    rng: np.random.Generator,
) -> tuple[list[np.ndarray], Diagnosis]:
    """Judge an answer, given as a plan in each view. Returns every cell's reliability, and the diagnosis."""
    fit, imbalance = _fit_and_imbalance(matches)
    agreed = _agreement(sides, matches, answer, TUNING.size_spread * imbalance, rng)
    support = max(support_of_shapes(matches), 0.0 if evidence is None else evidence.strength)
    reliability = [
        side.ties @ (support * own).astype(np.float32) * ~side.blank for side, own in zip(sides, agreed, strict=True)
    ]
    # One side may rightly have regions to spare, on which no two plans need agree.
    agreement, doubtful = max(own.mean() for own in agreed), min((own < TUNING.doubtful).mean() for own in agreed)
    return reliability, Diagnosis(fit, imbalance, float(agreement), float(doubtful), support)


def _agreement(
    sides: tuple[ModalitySample, ModalitySample],
    matches: list[RegionMatch],
    answer: list[np.ndarray],
    spread: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each side's sampled cells, how well the alternatives agree with each view's plan in `answer`.

    An alternative counts by how often it wins when the cells are resampled and whole regions grow or shrink by about
    `spread`. That is more where the compositions already differ, because sizes are then poor evidence.
    """
    smoothed = [_denoised(side) for side in sides]
    totals = [np.zeros(len(side.rows)) for side in sides]
    for match, plan in zip(matches, answer, strict=True):
        first, second, alternatives = match.view.first, match.view.second, match.alternatives.plans
        gains = alternatives.sum(axis=2) @ first.growth(spread, TUNING.draws, rng) + alternatives.sum(
            axis=1
        ) @ second.growth(spread, TUNING.draws, rng)
        # To first order, a change of weights moves a score only through its two marginal terms.
        scores = match.alternatives.scores[:, None] + 2 * TUNING.marginal_weight * gains
        wins = softmax(scores / TUNING.score_noise, axis=0).mean(axis=1)
        totals[0] += (wins @ _same_destination(alternatives, plan, second.average @ smoothed[1]))[first.groups]
        totals[1] += (wins @ _same_destination(alternatives.mT, plan.T, first.average @ smoothed[0]))[second.groups]
    return totals[0] / len(matches), totals[1] / len(matches)


def _denoised(side: ModalitySample) -> np.ndarray:
    """Return denoised coordinates of the sample in which one dominant split does not hide a swap of smaller types."""
    places = side.geometry.smoother @ side.features
    places = places - places.mean(axis=0)
    variances, axes = principal_axes(places, places.shape[1])
    ceiling = np.minimum(variances, TUNING.max_axis_share * variances.sum())
    return places @ axes * np.sqrt(ceiling / (variances + 1e-12) / (ceiling.sum() + 1e-12))


def _same_destination(alternatives: np.ndarray, plan: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return, for each alternative and row, how near it sends the row to where the plan does."""

    def destinations(plans: np.ndarray) -> np.ndarray:
        return plans @ places / (plans.sum(axis=-1, keepdims=True) + 1e-30)

    return np.exp(-((destinations(alternatives) - destinations(plan)) ** 2).sum(axis=-1) / TUNING.tolerance)
