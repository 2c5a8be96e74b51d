"""Chen, Xu, Zhang and Guestrin (2016): cut at articulation points, for memory near √n at one more forward pass."""

import numpy as np

from tensorlite.recompute.segments import Segment, Trunk

SIZES_TRIED = 100
OPS_PROPOSED = 4000  # in all proposals together, as each is then simulated


def chen_cuts(trunk: Trunk) -> list[Segment]:
    """The most promising ways to cut the graph, from a search over segment sizes.

    Each size is tried twice: as a limit on a segment's own bytes, and on those together with the checkpoints before
    it. The second makes later segments shorter, which levels the peak and lowers it by up to √2.
    """
    points = articulation_points(trunk)
    reached, sizes = (trunk.lower_sets[points] @ trunk.stored).tolist(), trunk.size.tolist()
    total = max(int(trunk.stored.sum()), 1)
    peaks = {}
    for limit in np.geomspace(total / (len(points) + 1), total, SIZES_TRIED).tolist():
        for count_checkpoints in (False, True):
            cuts, start, kept, peak = [], 0, 0, 0
            for point, stored in zip(points, reached, strict=True):
                if stored - start + kept * count_checkpoints >= limit:
                    cuts.append(point)
                    start, kept, peak = stored, kept + sizes[point], max(peak, kept + stored - start)
            peaks[tuple(cuts)] = max(peak, kept + total - start)
    best = sorted(peaks, key=peaks.__getitem__)[: 1 + OPS_PROPOSED // len(trunk.ops)]
    return [trunk.between(trunk.lower_sets[list(cuts)]) for cuts in best]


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
