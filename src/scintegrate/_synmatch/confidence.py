"""How far a matching can be trusted: whether its rivals agree with it, and whether the two shapes are alike at all."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from .coarse import Verdict
from .geometry import principal_axes
from .hints import Evidence
from .side import Side
from .transport import RIGIDITY

# Some plan always fits, even between unrelated modalities, and a better one where regions are reweighted freely.
# So the fit that is required rises with the imbalance.
_IMBALANCES = (0.08, 0.10, 0.20, 0.35)
_REQUIRED_FITS = (0.87, 0.905, 0.905, 0.98)
# Two clusters that could as well be swapped have an agreement of just over a half.
_DOUBTFUL = 0.59
_MAX_DOUBTFUL = 0.3
_DRAWS = 64
_SCORE_NOISE = 0.002
_SHAKE = 2.5
_MAX_AXIS_SHARE = 0.15
# The squared distance, where two random cells are 2 apart, at which two answers count as different.
TOLERANCE = 0.7


@dataclass(frozen=True)
class Diagnosis:
    """Why a matching is or is not settled.

    `fit` is the correlation of the similarities of matched pairs, and `imbalance` the root mean square log factor by
    which regions had to be reweighted. `agreement` is the mean over cells of how well rival matchings agree, and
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
        return self.doubtful > _MAX_DOUBTFUL


def required_fit(imbalance: float) -> float:
    """Return the fit that tells related modalities from unrelated ones."""
    return float(np.interp(imbalance, _IMBALANCES, _REQUIRED_FITS))


def _fit_and_imbalance(verdicts: list[Verdict]) -> list[float]:
    return np.mean([(verdict.fit, verdict.imbalance) for verdict in verdicts], axis=0).tolist()


def support_of_shapes(verdicts: list[Verdict]) -> float:
    """Return the trust that structure alone earns."""
    fit, imbalance = _fit_and_imbalance(verdicts)
    return float(expit((fit - required_fit(imbalance)) / 0.008))


def diagnose(
    sides: tuple[Side, Side],
    evidence: Evidence | None,
    verdicts: list[Verdict],
    answer: list[np.ndarray],
    rng: np.random.Generator,
) -> tuple[list[np.ndarray], Diagnosis]:
    """Judge an answer, given as a plan in each view. Returns every cell's reliability, and the diagnosis."""
    fit, imbalance = _fit_and_imbalance(verdicts)
    agreed = _agreement(sides, verdicts, answer, _SHAKE * imbalance, rng)
    support = max(support_of_shapes(verdicts), 0.0 if evidence is None else evidence.strength)
    reliability = [
        side.ties @ (support * own).astype(np.float32) * ~side.blank for side, own in zip(sides, agreed, strict=True)
    ]
    # One side may rightly have regions to spare, on which no two plans need agree.
    agreement, doubtful = max(own.mean() for own in agreed), min((own < _DOUBTFUL).mean() for own in agreed)
    return reliability, Diagnosis(fit, imbalance, float(agreement), float(doubtful), support)


def _agreement(
    sides: tuple[Side, Side], verdicts: list[Verdict], answer: list[np.ndarray], shake: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each side's sampled cells, how well the rivals agree with each view's plan in `answer`.

    A rival counts by how often it wins when the cells are resampled and whole regions grow or shrink by about
    `shake`. That is more where the compositions already differ, because sizes are then poor evidence.
    """
    smoothed = [_landscape(side) for side in sides]
    totals = [np.zeros(len(side.rows)) for side in sides]
    for verdict, plan in zip(verdicts, answer, strict=True):
        first, second, rivals = verdict.view.first, verdict.view.second, verdict.rivals.plans
        gains = rivals.sum(axis=2) @ first.growth(shake, _DRAWS, rng) + rivals.sum(axis=1) @ second.growth(
            shake, _DRAWS, rng
        )
        # To first order, a change of weights moves a score only through its two marginal terms.
        scores = verdict.rivals.scores[:, None] + 2 * RIGIDITY * gains
        wins = softmax(scores / _SCORE_NOISE, axis=0).mean(axis=1)
        totals[0] += (wins @ _concord(rivals, plan, second.average @ smoothed[1]))[first.groups]
        totals[1] += (wins @ _concord(rivals.mT, plan.T, first.average @ smoothed[0]))[second.groups]
    return totals[0] / len(verdicts), totals[1] / len(verdicts)


def _landscape(side: Side) -> np.ndarray:
    """Return denoised coordinates of the sample in which one dominant split does not hide a swap of smaller types."""
    places = side.geometry.smoother @ side.features
    places = places - places.mean(axis=0)
    variances, axes = principal_axes(places, places.shape[1])
    ceiling = np.minimum(variances, _MAX_AXIS_SHARE * variances.sum())
    return places @ axes * np.sqrt(ceiling / (variances + 1e-12) / (ceiling.sum() + 1e-12))


def _concord(rivals: np.ndarray, plan: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return, for each rival and row, how near it sends the row to where the plan does."""

    def destinations(plans: np.ndarray) -> np.ndarray:
        return plans @ places / (plans.sum(axis=-1, keepdims=True) + 1e-30)

    return np.exp(-((destinations(rivals) - destinations(plan)) ** 2).sum(axis=-1) / TOLERANCE)
