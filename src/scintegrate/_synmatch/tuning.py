"""Every tuned number of Synmatch. Distances are in coordinates where two random cells are sqrt(2) apart."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The numbers, in the order of the method's steps, each with its reason."""

    # The sample and its shape
    sample: int = 2_500  # a dense plan of this size takes 25 MB, and a type of 1% still has 25 cells
    ties: int = 8  # sampled cells that place each other cell: enough to average out their noise
    trend_ridge: float = 1e-3  # only keeps the linear trend solvable
    few_features: int = 3  # directions in a line, a plane or a space say too little
    lift_height: float = 3.0  # radii from which such points are seen, so that angles follow distances
    max_axes: int = 64  # more than users keep of a PCA or an LSI
    neighbors: int = 15  # scanpy's default, and at most a tenth of the cells
    signal_floor: float = 0.05  # of the first axis: keeps empty axes from being blown up
    noise_floor: float = 0.3  # of the mean noise: the same, when axes are scaled by their noise
    plain_weight: int = 2  # the plain distance alone does not move with the mixture of cell types
    landmarks: int = 192  # centres of the Nyström features: six for each feature
    rank: int = 32  # Nyström features; later ones are noise

    # Transport between meta-cells
    views: int = 6  # independent groupings, so that the result owes nothing to one
    metacells: int = 64  # several for each type, while a plan still takes microseconds
    least_metacells: int = 16  # between the two, a third of the cells, so that each averages some noise
    density_powers: tuple[float, ...] = (0.0, 0.15, 0.3)  # views differ in how much cluster sizes count
    region_sharpness: float = 4.0  # makes a Gaussian about as wide as a major cell type
    marginal_weight: float = 0.2  # lets a type's share change severalfold if the shapes then fit
    temperature: float = 0.025  # spreads a meta-cell over a few partners
    sinkhorn_steps: int = 4  # the scalings carry over between steps, so few are needed
    starts: int = 16  # random starts, and variations in each round
    rounds: int = 3  # of variations on the best plans
    parents: int = 4  # plans that are varied
    start_rank: int = 6  # leading axes that a random start lays on each other
    start_steps: int = 14  # to cool a random start
    start_temperature: float = 0.25  # hot enough to leave the start's local optimum
    variation_steps: int = 9  # a variation starts near an optimum
    variation_temperature: float = 0.06  # cool enough to keep the swap
    kept_per_view: int = 6  # distinct optima that a view proposes
    proposals: int = 20  # that every view scores
    scoring_steps: int = 12  # for another view's plan to converge, so that scores compare
    polishing_steps: int = 6  # for a plan that is nearly converged
    blur_sharpness: float = 3.0  # plans are compared after a blur over the adjacent meta-cells
    same_plan: float = 0.98  # the cosine above which two blurred plans are one
    reweightings: int = 4  # rounds in which regions take the weight that the plan gave them
    max_reweighting: float = 2.0  # unbounded, the regions that fit best would draw ever more

    # Hints
    hint_noise: float = 0.3  # the loss that noise gives even a region's best match
    pair_weight: float = 0.4  # lets 20 pairs overrule sizes, but not a clear shape
    convincing_share: float = 0.08  # of a hint's variance, predicted by the modality, at which it counts in full
    convincing_pairs: int = 15  # fewer can predict each other by luck
    hint_ridge: float = 0.5  # about half a cell's worth of prior, on features of unit length
    label_ridge: float = 0.1  # labels have no noise of measurement
    label_steps: int = 20  # of diffusion from the labelled cells
    label_restart: float = 0.1  # keeps that diffusion within about ten steps
    label_density: float = 0.05  # of the mean: regions with fewer labels count as unlabelled
    least_pair_weight: float = 0.3  # within regions that fit well, pairs only add their own noise

    # Well-separated clusters
    cluster_counts: tuple[int, ...] = (3, 4, 5, 6, 7, 8)  # two have no distances to mislead, and more have a shape
    walk_steps: int = 16  # of a lazy walk: enough to fill a cluster
    max_crossing: float = 0.05  # of all edges may cross between clusters that count as separated,
    crossing_cells: int = 25  # but no more than this many cells have: large clusters have shapes to go by
    max_leaving: float = 0.25  # the same share for any one cluster
    size_log_odds: float = 1.0  # three clusters of equal composition seldom reach more than 2
    cluster_score_noise: float = 0.02  # by how much wrong plans win when only the clusters' distances speak
    size_tolerance: float = 1.0  # log odds that are let pass: the modalities draw their borders differently
    size_imbalance: float = 0.1  # a plan with less meets the sizes in its own way, and the clusters are at fault
    size_conflict: float = 0.1  # the mean loss of a plan's pairs at which sizes are let in
    max_size_loss: float = 0.5  # enough to rule a pair out; more would only drain its weight

    # Representations from counts
    reduced_cells: int = 10_000  # that a PCA or LSI is learnt from: four times the sample that is matched
    reduced_values: float = 3e7  # and at most these non-zeros, which take 240 MB
    variable_features: int = 2_000  # as is usual
    components: int = 30  # as is usual
    typical_tf_idf: float = 20.0  # as the usual factor of 10,000 gives for 10,000 reads in 200,000 peaks
    max_z: float = 10.0  # deviations at which scaled values are capped, as is usual

    # Links
    link_metacells: int = 160  # and at most a quarter of the cells: small types need their own
    link_density_power: float = 1.0  # starts the columns' means at an even composition of the regions
    profiled_cells: int = 50_000  # leave little noise in the meta-cells' means
    used_links: int = 2_000  # like variable genes: further ones add noise
    link_axes: int = 20  # of the linked columns; later ones are noise
    link_rounds: int = 3  # by links alone, and as many again with the CCA; more change nothing
    link_temperature: float = 0.035  # spreads a meta-cell over a few partners
    link_marginal_weight: float = 0.06  # low, so that composition only breaks ties
    link_sinkhorn_steps: int = 10  # loose marginals converge fast
    least_correlation: float = 0.05  # lets a link that disagrees at first come back
    cca_ridge: float = 0.05  # of the total variance: keeps noise axes from being paired by chance
    own_share: float = 0.4  # of a cell's linked values is its own, and the rest its neighbours'
    link_agreements: tuple[float, float] = (0.55, 0.72)  # sorted cells stay near the first, mixtures pass the second
    least_link_trust: float = 0.4  # about the share of sorted cells that still find their type
    cells_averaged: int = 20  # about as many stand behind a meta-cell's profile

    # Tests of evidence
    alpha: float = 0.03  # the share of meaningless links that pass; a dozen good ones reach 0.001 to 0.03
    testable_links: int = 5  # fewer have too few orders to reach alpha
    testable_axes: int = 3  # one must be held out, and one alone has no direction
    rotated_axes: int = 5  # so few columns have too few orders and signs, and are rotated instead
    tested_links: int = 400  # the most reliable; more would only take time
    tested_metacells: int = 48  # enough for the major types, and a shuffle takes under a millisecond
    folds: int = 8  # each held out in turn, so that the matching keeps most of the links
    test_temperature: float = 0.1  # soft, since a few links match only roughly
    shuffled_together: int = 15  # columns of like abundance: a small panel is shuffled as a whole
    least_effect: float = 0.2  # times the root of the links, for z: among hundreds, a mere bias is significant
    shuffles: int = 100  # in a round
    shuffle_rounds: int = 10  # at most, which gives p to about 0.005
    clear_z: float = 6.0  # ends the rounds early, as does
    clear_p: float = 0.15  # a p-value that no further round would bring down to alpha
    testable_labels: int = 6  # the distances among fewer fit well in some order by chance
    refuting_fit: float = 0.9  # another order of the labels must fit this well to refute them

    # Cells
    axes: int = 24  # of the shared coordinates
    least_axes: int = 8  # and one for every 16 cells in between
    axis_power: float = -0.2  # lifts the minor axes, on which the finer states lie, short of whitening
    axis_floor: float = 0.01  # of the first variance: keeps empty axes from being lifted
    overlay_rounds: int = 3  # bring a cell's neighbours of the other modality from about 5% to 40%
    overlay_neighbors: int = 30  # move together, so that cells keep their places within a population
    overlay_ties: int = 4  # sampled cells that any other follows; their shifts are smooth already
    cell_temperature: float = 0.05  # spreads a cell over its near neighbours
    cell_steps: tuple[int, int] = (5, 30)  # small samples are noisier, and more steps cost them little
    cell_work: float = 2e7  # entries of the plan over all steps, which sets their number
    cell_sinkhorn_steps: int = 5  # the scalings carry over here too

    # Partners
    edges: int = 12  # soft matches of a cell: a steady vote, in little memory
    searched_regions: int = 6  # among so many cells, near ones serve as well as the nearest
    min_mass: float = 0.25  # a cell that the plan gives less of its weight has no counterpart
    max_distance: float = 0.9  # beyond the typical gap, at which cells are unlike
    repeat_cost: float = 0.1  # spreads cells over near-equal partners
    exact_pairs: int = 2_600**2  # an exact assignment of this size takes about a second
    assigned_region: int = 512  # cells of a region: the cost of a cell grows with its square
    scatter_below: float = 0.3  # a round that pairs less has one-sided regions, so groups become random
    stop_below: float = 0.02  # a round that pairs less is the last

    # Confidence
    imbalances: tuple[float, ...] = (0.08, 0.10, 0.20, 0.35)  # free reweighting lets even unrelated shapes fit,
    required_fits: tuple[float, ...] = (0.87, 0.905, 0.905, 0.98)  # so the required fit rises with it
    fit_noise: float = 0.008  # about how much the fit varies between seeds
    draws: int = 64  # perturbations of the weights under which the plans compete
    score_noise: float = 0.002  # scores closer than this are tied
    size_spread: float = 2.5  # times the imbalance: where compositions differ, sizes are poor evidence
    max_axis_share: float = 0.15  # one dominant split must not hide a swap of smaller types
    tolerance: float = 0.7  # the squared distance at which two answers differ
    doubtful: float = 0.59  # two clusters that could as well be swapped agree just over a half
    max_doubtful: float = 0.3  # the share of such cells that earns a warning
    plan_noise: float = 0.006  # the typical margin by which a wrong plan beats the right one in real data
    cell_noise: float = 1.5  # over the cells of the smaller sample: what sampling adds to that margin
    label_tolerance: float = 0.4  # the squared distance at which two answers tend to differ in label
    fits: tuple[float, ...] = (0.65, 0.80, 0.87, 0.91, 0.925)  # and at these fits, about this share of the cells
    chances: tuple[float, ...] = (0.0, 0.6, 0.75, 0.8, 1.0)  # on which all plans agree is right
    half_trusted_cells: int = 15  # the shapes of a few dozen cells can fit well by chance
    vote_power: float = 1.5  # matches are not independent voters, so their share overstates the odds
    trip_cost: float = 0.8  # the log odds lost for each unit of a round trip
    longest_trip: float = 0.3  # cells with a counterpart seldom exceed this,
    trip_noise: float = 3.0  # or in noisy data this multiple of the lower quartile
    least_chosen: float = 0.3  # of their due share of the other side's matches, which they seldom fall below
    longest_shared_trip: float = 0.2  # in the shared coordinates, where most noise is gone

    # Links between peaks and genes
    least_groups: int = 10  # in which a feature must be seen: with fewer, its correlations are far from normal
    most_groups: int = 400  # bounds the memory, and larger groups have less noise
    background_peaks: int = 500  # in a stratum, which gives its deviation to 3%
    most_strata: int = 10  # along each of accessibility and width

    # The paper flavor
    decay: float = 0.5  # as published
    weakest_share: float = 0.3  # of the similarities is dropped, as published
    direct_pairs: int = 200**2  # matched without meta-cells, as published
    max_anchors: int = 50  # known pairs that join every subproblem; more add only time
    greedy_work: float = 6.5e10  # table updates for one level: every first edge of 180 x 180 cells


TUNING = Tuning()
