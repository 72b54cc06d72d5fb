"""What the default flavor's correction did."""

import numpy as np
import pandas as pd

from .._annotated.cells import embedding_of, fitted_cells, labels_of
from .._annotated.counts import Data
from .._annotated.inmf import DEFAULT_KEY, embedding_key, load_result
from .._inmf.anchored.embedding import AnchoredAlignment
from .._inmf.anchored.report import cell_landmarks, landmark_populations, summarise

_POPULATIONS, _NAMING_GENES = 20, 3


def correction(data: Data, groupby: str | None = None, *, key: str = DEFAULT_KEY) -> pd.DataFrame:
    """Report how far each batch was moved in each population, on what evidence, and what was left apart.

    Parameters
    ----------
    data
        After :func:`~scintegrate.tl.inmf` or :func:`~scintegrate.tl.extend`, in the default flavor.
    groupby
        An `obs` column of clusters or cell types. By default up to 20 populations are found in the embedding, and each
        is named by a number and the genes that are highest in it.
    key
        The `key_added` of the fit.

    Returns
    -------
    One row for each population and each batch that has cells in it.

    `n_cells`
        The batch's cells in the population.
    `shift`, `noise`
        How far they were moved, and how far their mean would be off by chance. The median cell lies 1 from the centre.
    `partner_cells`
        The cells of other batches that they were lined up with.
    `left_apart`
        Whether no other batch has such cells. They were then moved only as the rest of their batch was.

    Examples
    --------
    >>> adata = si.datasets.simulate_batches(900, composition=[[1, 1, 1], [1, 1, 0]])
    >>> si.tl.inmf(adata, "batch")
    >>> si.get.correction(adata, "cell_type").query("left_apart").index.tolist()
    [('type2', 'batch0')]
    """
    result = load_result(data, key)
    model, cells = result.model, fitted_cells(result)
    if result.projected or not isinstance(alignment := model.alignment, AnchoredAlignment):
        raise ValueError("Only a fit or an extension in the default flavor records its correction.")
    embedding = embedding_of(cells, embedding_key(key))
    landmarks = cell_landmarks(alignment, embedding, result.batches.codes)
    if groupby is None:
        populations, centres = landmark_populations(alignment, _POPULATIONS)
        scores = (alignment.coordinates.undo(centres, 0) - alignment.coordinates.centres[0]) @ alignment.bases[0].T
        tops = np.argsort(-scores, axis=1)[:, :_NAMING_GENES]
        names = pd.Index([f"{number}: {' '.join(map(str, model.genes[top]))}" for number, top in enumerate(tops)])
        codes = populations[landmarks]
    else:
        labels = labels_of(cells, groupby)
        names, codes = labels.categories, labels.codes.astype(np.intp)
    known = slice(None) if codes.min() >= 0 else codes >= 0
    pairs, parts = np.unique((codes * len(model.batches) + result.batches.codes)[known], return_inverse=True)
    levels = [names[pairs // len(model.batches)], model.batches[pairs % len(model.batches)]]
    index = pd.MultiIndex.from_arrays(levels, names=[groupby or "population", "batch"])
    return pd.DataFrame(summarise(alignment, model.n_cells, embedding[known], landmarks[known], parts), index)
