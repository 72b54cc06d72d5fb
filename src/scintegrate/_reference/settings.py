"""The tuned numbers of reference mapping."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The numbers that the reference cannot set by testing itself."""

    reference_cells: int = 20_000
    """The sample that stands for the reference. Accuracy is level well below this, and the file stays small."""
    query_cells: int = 16_384
    """The sample from which a query's groups are found. A population of 0.2% has 30 cells in it."""
    least_cells: int = 5
    """No mean of fewer cells is stored, since it would come close to one cell's expression."""
    least_coverage: float = 0.2
    """A query with less of the classifier's genes is a targeted panel, whose probes put each gene on its own scale."""

    variance_floor: float = 0.25
    """Added to each gene's variance in scaling, so that a rare gene's single count is not a large number."""
    least_signal: float = 0.6
    """A cell with less of the mean cell's expression is scaled up to this. Else its zeros would decide its label."""
    within_axes: int = 30
    """Axes of variation within labels, such as batch effects and cell states, which the classifier learns to ignore."""
    ridge: float = 0.1
    """The logistic regression's penalty. Held-out batches correct the confidence that it implies."""
    folds: int = 3
    """Parts of the reference that are held out in turn."""
    caution: float = 0.78
    """Multiplies the sharpness that they bear out. A query tends to be further off than they are."""

    query_axes: int = 24
    """The query's own principal components, in which it is grouped. The reference has no axis for what is new."""
    group_cells: int = 25
    most_groups: int = 256
    """A group is small enough to be of one type, and few enough are made to be searched for every cell."""
    pooling_width: float = 0.7
    """Groups are pooled with those within this share of their squared radius, which evens out k-means' cuts."""
    most_labels: int = 500
    """Beyond this a column is no set of types, and only the embedding votes."""

    group_share: float = 0.5
    """The group's share in a cell's chances. The two err differently, so their mean beats either."""

    markers: int = 50
    marker_quantile: float = 0.85
    """A marker is above this quantile of the other labels, so that a few related types may share it."""
    usual_loss: float = 0.35
    """The share of its markers' signal that a type loses in any other batch. Unmeasured markers are given it."""
    subtype_loss: float = 0.5
    most_subtypes: int = 8
    """A part of a label that itself loses this much gets a profile of its own, as the types under a coarse label do."""
    allowed_excess: float = 1.1
    """The log fold by which genes may exceed the batches' range."""
    telling_spread: tuple[float, float] = (0.15, 0.25)
    """That range comes to count between these spreads. Donors of one run do not show how far runs differ."""
    excess_weight: float = 0.3
    """The most that excess adds to the loss. A response to a stimulus has excess too, so that alone is not enough."""
    alike_above: float = 0.2
    """The cosine from which two populations depart from the reference in the same way, as those of one batch do."""
    clear_above: float = 0.5
    clear_loss: float = 0.65
    """A population vouches for its batch if its label has this chance, and it has lost no more than this."""
    vouching_share: float = 0.25
    """The share of the reference's cells whose labels must vouch. Another tissue matches only a few rare ones."""
    unknown_above: float = 0.6
    """The sum that makes a cell unknown. About 1.5% of the cells of known types exceed it, mostly in unusual states."""
    half_known: float = 1.04
    known_softness: float = 0.07
    """The novelty at which confidence is halved, and the range over which it falls."""

    least_offset: float = 0.3
    most_offset: float = 0.6
    """By the embedding alone, a population may be off by its matches' scatter, within these shares of the radius."""
    offset_across_assays: float = 1.5
    """Another assay's populations are all well off, however tight the reference's are."""


SETTINGS = Settings()
