"""Multi-indices held by their nonzero entries, so that their cost does not grow with the dimension."""

from collections.abc import Iterable, Sequence

import numpy as np

# Pairs of (dimension, positive value), sorted by dimension. The zero index is empty.
Index = tuple[tuple[int, int], ...]

# As a row of an array, each pair is the code dimension * BASE + value. Zeros pad the row at its front.
BASE = 2**20


def within_budget(costs: Sequence[Sequence[int]], budget: int) -> list[Index]:
    """All indices whose entries cost no more than `budget`. Value v in dimension i costs `costs[i][v]`."""
    by_cost: dict[int, list[Index]] = {0: [()]}
    for dimension, prices in enumerate(costs):
        for spent in sorted(by_cost, reverse=True):  # dearest first, so that no index is extended twice
            for value, price in enumerate(prices[1:], 1):
                if spent + price > budget:
                    break
                entry = ((dimension, value),)
                by_cost.setdefault(spent + price, []).extend([index + entry for index in by_cost[spent]])
    return [index for spent in sorted(by_cost) for index in by_cost[spent]]


def changed(index: Index, dimension: int, step: int) -> Index:
    """The index with `step` added to one entry."""
    for place, (present, value) in enumerate(index):
        if present == dimension:
            return index[:place] + (((dimension, value + step),) if value + step else ()) + index[place + 1 :]
        if present > dimension:
            return (*index[:place], (dimension, step), *index[place:])
    return (*index, (dimension, step))


def combination(indices: Iterable[Index]) -> dict[Index, int]:
    """The nonzero Smolyak coefficients of a set that holds the parents of all its members."""
    coefficients = dict.fromkeys(indices, 1)
    by_dimension: dict[int, list[Index]] = {}
    for index in coefficients:
        for dimension, _ in index:
            by_dimension.setdefault(dimension, []).append(index)
    for dimension, members in by_dimension.items():  # a backward difference along each axis in turn
        for index, value in [(index, coefficients[index]) for index in members if coefficients[index]]:
            coefficients[changed(index, dimension, -1)] -= value
    return {index: value for index, value in coefficients.items() if value}


def to_codes(indices: Sequence[Index]) -> np.ndarray:
    """A row of codes for each index."""
    width = max([1, *map(len, indices)])
    rows = [[0] * (width - len(index)) + [d * BASE + v for d, v in index] for index in indices]
    return np.array(rows, int).reshape(len(rows), width)


def to_dense(codes: np.ndarray, dimension: int) -> np.ndarray:
    """A row for each index, with a column for each dimension."""
    dense = np.zeros((len(codes), dimension), np.int32)
    rows, places = np.nonzero(codes)
    dense[rows, codes[rows, places] // BASE] = codes[rows, places] % BASE
    return dense


def distinct(blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct rows of codes along the blocks' last axis, zero first, and each row's place in them."""
    ends = np.cumsum([block[..., 0].size for block in blocks])
    rows = np.zeros((ends[-1], max(block.shape[-1] for block in blocks)), int)
    for block, part in zip(blocks, np.split(rows, ends[:-1]), strict=True):
        part[:, : block.shape[-1]] = block.reshape(len(part), -1)
    rows.sort(axis=1)
    order = np.lexsort(rows.T[::-1])
    rows = rows[order]
    is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    places = np.empty(len(rows), int)
    places[order] = np.cumsum(is_new) - 1
    parts = zip(np.split(places, ends[:-1]), blocks, strict=True)
    return rows[is_new], [part.reshape(block.shape[:-1]) for part, block in parts]
