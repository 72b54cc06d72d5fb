"""Products with a sparse matrix of very many columns, which is held in tiles so that the dense side stays in cache."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .groups import take_rows
from .products import Table, gather, padded_width, scatter
from .simd import aligned_zeros
from .threads import Pool

_TILE_COLUMNS = 4096


class TiledMatrix:
    """Takes over bands of rows, and empties their list."""

    def __init__(self, bands: list[sparse.csr_matrix], pool: Pool) -> None:
        self._tops, self._pool = np.cumsum([0, *(band.shape[0] for band in bands)]), pool
        self.shape = int(self._tops[-1]), bands[0].shape[1]
        self._n_tiles = -(-self.shape[1] // _TILE_COLUMNS)
        self._bands = list(pool.map(self._cut, (bands.pop(0) for _ in range(len(bands)))))

    def _cut(self, band: sparse.csr_matrix) -> tuple[NDArray, NDArray, NDArray]:
        """Return CSR arrays that hold the band's tiles one below the other."""
        band.sort_indices()
        n_rows, (tiles, columns) = band.shape[0], np.divmod(band.indices, _TILE_COLUMNS)
        runs = np.repeat(np.arange(n_rows) * self._n_tiles, np.diff(band.indptr)) + tiles
        starts = np.append(0, np.cumsum(np.bincount(runs, minlength=n_rows * self._n_tiles)))
        order = np.arange(n_rows * self._n_tiles).reshape(n_rows, self._n_tiles).T.ravel()
        return take_rows(starts, columns.astype(np.uint16), band.data.astype(np.float32, copy=False), order)

    def _tile(self, band: int, tile: int) -> tuple[tuple[NDArray, NDArray, NDArray], slice, slice]:
        """Return a tile's arrays, its rows and its columns."""
        (indptr, columns, values), (top, bottom) = self._bands[band], self._tops[band : band + 2]
        pointers = indptr[tile * (bottom - top) : (tile + 1) * (bottom - top) + 1]
        return (pointers, columns, values), slice(top, bottom), slice(tile * _TILE_COLUMNS, (tile + 1) * _TILE_COLUMNS)

    def times(self, right: NDArray) -> Table:
        """Return `matrix @ right`."""
        table, out = _tables(right, self.shape[0])

        def fill(band: int) -> None:
            for arrays, rows, columns in (self._tile(band, tile) for tile in range(self._n_tiles)):
                gather(arrays, table[columns], out[rows])

        self._pool.each(fill, range(len(self._bands)))
        return out[:, : right.shape[1]]

    def transposed_times(self, left: NDArray) -> Table:
        """Return `matrix.T @ left`."""
        table, out = _tables(left, self.shape[1])

        def fill(tile: int) -> None:
            for arrays, rows, columns in (self._tile(band, tile) for band in range(len(self._bands))):
                scatter(arrays, table[rows], out[columns])

        self._pool.each(fill, range(self._n_tiles))
        return out[:, : left.shape[1]]


def _tables(given: NDArray, n_rows: int) -> tuple[Table, Table]:
    table = aligned_zeros(len(given), padded_width(given.shape[1]))
    table[:, : given.shape[1]] = given
    return table, aligned_zeros(n_rows, table.shape[1])
