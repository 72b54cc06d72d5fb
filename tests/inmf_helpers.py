"""Slow, obvious versions of what the package computes."""

import anndata as ad
import numpy as np
import scipy.sparse as sp
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import scintegrate as si

FLAVORS = ["anchored", "liger2"]


def dense(matrix):
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, float)


def with_matrix(adata, matrix):
    return ad.AnnData(matrix, adata.obs.copy(), adata.var.copy())


def fitted(adata, **options):
    si.tl.inmf(adata, "batch", **{"n_comps": 5, **options})
    return adata


def embedding(adata, **options):
    return fitted(adata, **options).obsm["X_inmf"]


def scaled_batches(adata, model):
    """Yield each batch's place in the model, its cells and its E."""
    counts = dense(adata.X)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-300)
    values = (shares if model.flavor == "liger2" else np.log1p(1e4 * shares))[
        :, adata.var_names.get_indexer(model.genes)
    ]
    for name in adata.obs["batch"].unique():
        batch, cells = model.batches.get_loc(name), (adata.obs["batch"] == name).to_numpy()
        yield batch, cells, values[cells] / np.where(model.scale[batch] > 0, model.scale[batch], np.inf)


def objective(adata, model=None):
    model, total = model or si.get.model(adata), 0.0
    for batch, cells, E in scaled_batches(adata, model):
        H, V, own = adata.obsm["inmf_H"][cells].astype(float), model.V[batch].astype(float), model.measured[batch]
        total += ((E - H @ (model.W + V).T)[:, own] ** 2).sum() + model.lam[batch] * ((H @ V.T) ** 2).sum()
    return total


def neighbours(points, k=15):
    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points).kneighbors()[1]


def own_share(points, labels):
    """The mean share of a cell's neighbours that have its label."""
    labels = np.asarray(labels)
    return (labels[neighbours(points)] == labels[:, None]).mean()


def recovery(adata, label, key="X_inmf"):
    """F1 of a neighbour vote for one cell type."""
    truth = (adata.obs["cell_type"] == label).to_numpy()
    return f1_score(truth, truth[neighbours(adata.obsm[key])].mean(axis=1) > 0.5)


def accuracy(reference, query):
    voter = KNeighborsClassifier(15).fit(reference.obsm["X_inmf"], np.asarray(reference.obs["cell_type"]))
    return voter.score(query.obsm["X_inmf"], np.asarray(query.obs["cell_type"]))
