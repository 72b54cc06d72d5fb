"""The cells of a fit, as blocks of one batch each, and running a job on every block."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._numerics.threads import Pool
from .chunks import Piece
from .rows import Rows, joined
from .store import Store

Result = TypeVar("Result")
_BLOCK_CELLS, _GENES_FOR_A_CELL = 3072, 8
_CELLS_OF_A_PART = 256


@dataclass
class StoredBlock:
    """Cells of one batch and one section, and their usage of the factors."""

    section: int
    batch: int
    pieces: list[Piece] = field(default_factory=list)
    n_cells: int = 0
    usage: NDArray[np.float32] | None = None

    @property
    def cells(self) -> NDArray[np.int64]:
        """The cells' rows in the input."""
        return np.concatenate([piece.cells for piece in self.pieces])

    @property
    def is_scattered(self) -> bool:
        """Whether the pieces are small, as those of a shuffled file are."""
        return self.n_cells < _CELLS_OF_A_PART * (len(self.pieces) - 1)

    def load(self) -> list[tuple[slice, Rows]]:
        """Return the rows in parts, each with its place in the block."""
        if self.is_scattered:  # one copy is quicker than many small calls
            return [(slice(None), joined([piece.rows() for piece in self.pieces]))]
        done = 0
        return [(slice(done, done := done + len(piece.cells)), piece.rows()) for piece in self.pieces]


def group_pieces(pieces: Iterable[Piece], store: Store, pool: Pool) -> list[StoredBlock]:
    """Join small pieces, so that the dense work that each block needs is spread over enough cells."""
    groups: dict[tuple[int, int], list[StoredBlock]] = defaultdict(list)
    for piece in pieces:
        blocks = groups[piece.section, piece.batch]
        if not blocks or blocks[-1].n_cells >= max(_BLOCK_CELLS, piece.n_genes // _GENES_FOR_A_CELL):
            blocks.append(StoredBlock(piece.section, piece.batch))
        blocks[-1].pieces.append(piece)
        blocks[-1].n_cells += len(piece.cells)
    blocks = [block for key in sorted(groups) for block in groups[key]]

    def rewrite(block: StoredBlock) -> None:
        ((_, rows),) = block.load()
        load = store.put(rows.genes, rows.values)
        block.pieces = [replace(block.pieces[0], cells=block.cells, indptr=rows.indptr, load=load)]

    if store.scratch_bytes:  # mapping a small piece costs more than its arithmetic, and would in every pass
        pool.each(rewrite, [block for block in blocks if block.is_scattered])
    return blocks


class LocalCells:
    """Blocks in this process, served by its threads."""

    def __init__(self, blocks: list[StoredBlock], pool: Pool) -> None:
        self.blocks = blocks
        self._pool = pool

    def map(self, job: Callable[[StoredBlock], Result]) -> Iterator[Result]:
        """Yield the job's result for every block, in a fixed order."""
        return self._pool.map(job, self.blocks)

    def sum(self, job: Callable[[StoredBlock], tuple]) -> Iterator[tuple[int, Any]]:
        """Yield each section's totals for each batch. A cluster sends just these, so it rounds as one machine does."""
        results = zip(self.blocks, self.map(job), strict=True)
        for (_, batch), group in groupby(results, lambda pair: (pair[0].section, pair[0].batch)):
            yield batch, reduce(lambda totals, terms: tuple(map(add, totals, terms)), (terms for _, terms in group))
