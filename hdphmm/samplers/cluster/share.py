"""What a worker does for spread chains, on its share of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hdphmm.arrays import Floats, Ints, Labels
from hdphmm.data import Sequences
from hdphmm.models.emissions.family import Family, Statistics
from hdphmm.samplers.paths import expand_runs, run_lengths
from hdphmm.samplers.pieces import Piece
from hdphmm.samplers.shard import Job, Latents, Shard, rows_at
from hdphmm.variates import advance_key

Part = tuple[slice | Ints, Labels]
"""Some steps, and a label for each."""


class Drawn(NamedTuple):
    """A chain's latent variables in the spans of one share.

    latents : with the runs from the step `start`. slot : tells the chains that are at work apart.
    """

    family: Family
    latents: Latents
    start: int
    span: int
    slot: int


class Share:
    """Whole spans, and the block before them for a cut to lie in.

    Each chain's latest rows with latent variables are kept, but any call can draw them again.
    """

    def __init__(self, piece: Piece) -> None:
        self.piece = piece
        self._latest: dict[int, tuple[int, Floats]] = {}

    @classmethod
    def made(cls, make: Callable[[Sequences], Piece], data: Sequences) -> Share:
        return cls(make(data))

    def __sizeof__(self) -> int:
        """Tells the scheduler what moving this would cost."""
        return self.piece.rows.nbytes

    def rows(self, drawn: Drawn | None) -> Floats:
        """The rows as they were encoded, or with these latent variables."""
        if drawn is None:
            return self.piece.rows
        family, latents, start, span, slot = drawn
        key, rows = self._latest.pop(slot, (-1, self.piece.rows))
        if key != latents.key:
            del rows  # Its memory serves the new ones.
            rows, path = self.piece.rows.copy(), expand_runs(latents.runs)
            for low in range(0, len(path), span):
                own = rows[start - self.piece.origin + low :][:span]
                latents.fill(family, own, path[low : low + span], (start + low) // span)
        self._latest[slot] = latents.key, rows
        return rows


def visit(job: Job, parts: list[Part], drawn: Drawn | None, share: Share) -> list[Any]:
    """As `Shard.visit`."""
    rows, origin = share.rows(drawn), share.piece.origin

    def moved(steps: slice | Ints) -> slice | Ints:
        return (
            slice(steps.start - origin, steps.stop - origin) if isinstance(steps, slice) else steps - origin
        )

    return [job(rows_at(rows, moved(steps)), labels) for steps, labels in parts]


def redraw(
    family: Family,
    block: int,
    model: tuple[Floats, Floats, float],
    key: int,
    cuts: list[int],
    runs: Labels,
    share: Share,
) -> tuple[Labels, list[Statistics]]:
    """The path step between some cuts: the runs after the first of them up to the last, and the statistics."""
    origin, rows, first, known = share.piece
    shard, cuts = Shard(family, rows[:0], first, known, block), [cut - origin for cut in cuts]
    shard.rows, shard.path = rows, expand_runs(runs)  # The path step only reads the rows, so needs no copy.
    sums = shard.redraw_blocks(cuts, *model, advance_key(key, 2 * origin))
    return run_lengths(shard.path[cuts[0] + 1 : cuts[-1] + 1]), sums
