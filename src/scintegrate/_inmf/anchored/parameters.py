"""Every tuned number of the default flavor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Parameters:
    """The numbers of the anchored flavor. A model stores those that place new cells.

    Widths are squared distances in an embedding whose median cell has length 1.
    """

    # Scaling and coordinates
    scale_offset: float = 0.6
    """The share of the median deviation added to a gene's, so that barely detected genes do not weigh as markers."""
    placing_share: float = 0.9
    """Genes that fewer of an assay's cells measured would give those cells axes of their own."""
    saturation: float = 2.0
    """The length beyond which cells are drawn in, so that outliers do not set the distances."""
    label_stretch: float = 3.0
    """The most that a direction which separates labels is stretched. More would cost the mixing of batches."""

    # Anchors
    match_width: float = 0.08
    """About the distance between neighbouring landmarks of one population."""
    cell_width: float = 0.15
    """A cell follows the landmarks within this range. Twice it spans a population, and four times its neighbours."""
    shared_ratio: float = 0.6
    """Populations are the same if they are nearer than this share of their mean distance to the other batch."""
    distortion: float = 0.25
    """A batch is distorted if its best single shift leaves its populations this far off. Donors leave about half."""
    half_trusted_size: int = 15
    """A group of this many cells counts half as much as a large one."""
    far_weight: float = 0.01
    """Lets a population without anchors follow the rest of its batch."""

    # Evidence
    noise_margin: float = 2.0
    """An effect counts only beyond this multiple of its sampling variance, which noise alone hardly reaches."""
    significance: float = 0.01
    """The chance that a difference between conditions is kept though the samples' own scatter made it."""
    on_off_ratio: float = 2.5
    """Genes whose roots differ by more are on in one population and off in the other, as batches rarely make them."""
    marker_share: float = 0.55
    """Populations are different types if such genes make this much of their difference. Batches mostly stay below."""
    alike_contrasts: float = 0.25
    """Populations are common types if their means correlate so between two batches. Unrelated ones give about 0.1."""
    outlying: float = 4.2
    """The deviations of the bulk of the genes by which the markers of two near types stand out."""
    least_share: float = 0.08
    """A smaller share of a batch may be doublets or impurities of a sort."""

    # New batches, and several assays
    coverage_ridge: float = 0.05
    """Steadies the least squares that places a batch which lacks some genes."""
    least_signal: float = 0.05
    """The weight that an axis keeps if it is noise in every assay."""
    sliding: float = 0.02
    """The local variance beyond which a pull along a population, on a query or an assay, is taken for composition."""
    enough_diversity: float = 0.5
    """A query with less of the reference's variance may be one cell type, and is moved less."""
    allowed_excess: float = 1.5
    """A gene is shrunk only beyond this multiple of its level in like cells, which ordinary batch effects reach."""
    largest_weight: float = 2.0
    """Raising a gene further would mostly raise its noise."""
    weight_floor: float = 0.5
    """The pseudocount of that comparison, as a share of a typical value."""

    # Bounds on the work, beyond which results hardly change
    sample_size: int = 30_000
    """The cells that find the axes and the genes' effects."""
    populations: int = 60
    """Those in which shifts are estimated. Genes, whose means are noisier, use half as many."""
    most_landmarks: int = 100
    """Bounds the work for a pair of batches."""
    cells_per_landmark: int = 20
    """Enough that a landmark's place is not noise."""
    cells_for_landmarks: int = 3000
    """The sample of a batch that finds its landmarks and shifts."""
    reference_landmarks: int = 400
    """A reference pools its batches, and so holds more populations than any one of them."""
    cells_matched: int = 512
    """The cells of a query's block that estimate its composition."""
    partners: int = 8
    """The batches that one is compared with in a round, which keeps the work linear in the batches."""
    rounds: int = 20
    """The anchors have settled by then."""
    leading_batches: int = 64
    """Of more batches, only so many align with each other. The rest follow those."""
    following_rounds: int = 10
    """Few are needed, since the leaders have settled."""
    rigid_rounds: int = 3
    """Whole batches move first, so that local matches start near their counterparts."""
    weight_rounds: int = 6
    """A query's gene weights and its matching populations depend on each other, and settle by then."""
    subspace_passes: int = 6
    """Steps towards each assay's principal axes. Few are needed, since its factors nearly span them."""
