"""The passes that every list of rows goes through."""

from tensorlite.compiler.passes.aliasing import without_copies
from tensorlite.compiler.passes.fusion import Row, merge, without_dead
from tensorlite.compiler.passes.packing import packed


def optimised(rows: list[Row], lean: bool = False) -> list[Row]:
    """The same results, to the bit, with fewer passes over memory."""
    return without_dead(merge(packed(without_copies(without_dead(rows)), lean)))
