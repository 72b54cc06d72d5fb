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
    embedding_weight: float = 2.0  # of the raw shared embedding, where the shapes fit badly

    # Cells
    axes: int = 24  # of the shared coordinates
    least_axes: int = 8  # and one for every 16 cells in between
    axis_power: float = -0.2  # lifts the minor axes, on which the finer states lie, short of whitening
    axis_floor: float = 0.01  # of the first variance: keeps empty axes from being lifted
    cell_temperature: float = 0.05  # spreads a cell over its near neighbours
    cell_steps: tuple[int, int] = (5, 30)  # small samples are noisier, and more steps cost them little
    cell_work: float = 2e7  # entries of the plan over all steps, which sets their number
    cell_sinkhorn_steps: int = 5  # the scalings carry over here too

    # Partners
    edges: int = 12  # soft matches of a cell: a steady vote, in little memory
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

    # The paper flavor
    decay: float = 0.5  # as published
    weakest_share: float = 0.3  # of the similarities is dropped, as published
    direct_pairs: int = 200**2  # matched without meta-cells, as published
    max_anchors: int = 50  # known pairs that join every subproblem; more add only time
    greedy_work: float = 6.5e10  # table updates for one level: every first edge of 180 x 180 cells


TUNING = Tuning()
