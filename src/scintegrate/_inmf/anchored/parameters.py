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
    least_signal: float = 0.05
    """The weight that an axis of noise keeps, so that the axes can be inverted."""
    saturation: float = 2.0
    """The length beyond which cells are drawn in, so that outliers do not set the distances."""
    coverage_ridge: float = 0.05
    """Steadies the least squares that places a batch which lacks some genes."""
    subspace_passes: int = 6
    """Steps towards each assay's principal axes. Few are needed, since its factors nearly span them."""

    # Landmarks
    most_landmarks: int = 100
    """Bounds the work for a pair of batches."""
    cells_per_landmark: int = 20
    """Enough that a landmark's place is not noise."""
    cells_for_landmarks: int = 5000
    """The sample of a batch that k-means sees."""
    reference_landmarks: int = 400
    """A reference pools its batches, and so holds more populations than any one of them."""
    half_trusted_size: int = 15
    """A landmark of this many cells pulls half as hard as a large one."""

    # Alignment
    partners: int = 8
    """The batches that one is compared with in a round, which keeps the work linear in the batches."""
    rounds: int = 20
    """The shifts have settled by then."""
    rigid_rounds: int = 3
    """Whole batches move first, so that local matches start near their counterparts."""
    match_width: float = 0.08
    """About the distance between neighbouring landmarks of one population."""
    rigid_softness: float = 0.15
    """How much worse than the best pair a pair may match, and still lead a rigid move."""
    local_width: float = 0.3
    """The neighbourhood that stands for a landmark's population."""
    shared_ratio: float = 0.6
    """Populations are the same if they are nearer than this share of their mean distance to the other batch."""
    sliding: float = 0.02
    """The local variance beyond which a pull along a population is taken for composition."""
    field_width: float = 0.6
    """Neighbouring populations share their shifts over this range."""
    far_weight: float = 0.01
    """Lets a population without anchors follow the rest of its batch."""
    cell_width: float = 0.15
    """A cell follows the landmarks within this range."""
    enough_diversity: float = 0.5
    """A batch with less of its partners' variance may be one cell type, and is moved less."""

    # Gene weights of a new batch
    weight_rounds: int = 6
    """The weights and the matching populations depend on each other, and settle by then."""
    allowed_excess: float = 1.5
    """A gene is shrunk only beyond this multiple of its level in like cells, which ordinary batch effects reach."""
    largest_weight: float = 2.0
    """Raising a gene further would mostly raise its noise."""
    weight_floor: float = 0.5
    """The pseudocount of that comparison, as a share of a typical value."""
    cells_matched: int = 512
    """The cells of a block that estimate its composition."""
