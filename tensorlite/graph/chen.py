"""Chen, Xu, Zhang and Guestrin (2016): cut at articulation points, for memory near √n at one more forward pass."""

from collections.abc import Iterator

import numpy as np

from tensorlite.graph.segments import Segment, Trunk

SIZES_TRIED = 24


def chen_cuts(trunk: Trunk) -> Iterator[Segment]:
    """One way to cut the graph for each segment size worth trying.

    Each size is tried twice: as a limit on a segment's own bytes, and on those together with the checkpoints before
    it. The second makes later segments shorter, which levels the peak and lowers it by up to √2.
    """
    points = articulation_points(trunk)
    reached = [int(trunk.stored[trunk.lower_sets[point]].sum()) for point in points]
    total = max(int(trunk.stored.sum()), 1)
    balanced = np.sqrt(total * max(np.median(trunk.size[points]), 1)) if points else total
    half = SIZES_TRIED // 2  # half the sizes cover the whole range, and half lie around the best for equal layers
    sizes = [*np.geomspace(total / (len(points) + 1), total, half), *np.geomspace(0.8 * balanced, 2 * balanced, half)]
    seen = set()
    for size in sizes:
        for count_checkpoints in (False, True):
            cuts, start, kept = [], 0, 0
            for point, stored in zip(points, reached, strict=True):
                if stored - start + kept * count_checkpoints >= size:
                    cuts.append(point)
                    start, kept = stored, kept + int(trunk.size[point])
            if tuple(cuts) not in seen:
                seen.add(tuple(cuts))
                yield trunk.between(trunk.lower_sets[cuts])


def articulation_points(trunk: Trunk) -> list[int]:
    """The ops whose removal parts their ancestors from all other ops, along the longest line of such ops."""
    sets = trunk.lower_sets
    boundaries = trunk.boundaries(sets)
    alone = np.flatnonzero(boundaries.diagonal() & (boundaries.sum(axis=1) == 1))
    points: list[int] = []
    for point in alone[np.argsort(-sets[alone].sum(axis=1), kind="stable")].tolist():
        if not points or sets[points[-1], point]:
            points.append(point)
    return points[::-1]
