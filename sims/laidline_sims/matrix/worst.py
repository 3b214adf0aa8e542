"""A beam search for the chains of plausible stages that hurt a carrier most."""

import statistics
from collections.abc import Callable
from dataclasses import replace

from laidline_sims.matrix.cell import Cell
from laidline_sims.matrix.results import Results
from laidline_sims.matrix.spec import Row, Spec
from laidline_stream.base.errors import LaidlineError

# In the order a call meets them. A chain takes at most one from each line.
PLAUSIBLE = (
    ("reverb:0.3,0", "reverb:0.6,0", "speakerphone"),
    ("white:15", "babble:10"),
    ("denoise", "clip:15"),
    ("amr-nb:4.75", "amr-wb:6.6", "opus:8", "gsm", "speex:8"),
    ("loss:10,burst=3",),
    ("slip:0.5", "tempo:2"),
    ("g729", "opus:12"),
)
_BEAM = 2
_SEARCH_TRIALS = 10

Chain = tuple[tuple[int, str], ...]  # (line of PLAUSIBLE, stage), in order


def worst_paths(spec: Spec, run: Callable[[Spec, str], Results]) -> Spec:
    """`spec` with the worst chains of two and three stages as its paths.

    `run(spec, name)` runs one round. The search uses another seed than the result, so that
    measuring the winners does not repeat the luck that chose them.
    """
    if len(spec.carriers) * len(spec.strength) * len(spec.seconds) > 1:
        raise LaidlineError("the worst-path search takes one carrier, strength and clip length")
    search = replace(
        spec,
        trials=min(spec.trials, _SEARCH_TRIALS),
        seed=spec.seed + 1,
        oracle=True,
        wrong_key=False,
        quality=False,
        skip_missing=True,
    )
    beam: list[Chain] = [()]
    winners: list[Row] = []
    for depth in (1, 2, 3):
        chains = {_text(longer): longer for chain in beam for longer in _extended(chain)}
        rows = tuple(Row(text, text) for text in chains)
        cells = run(replace(search, rows=rows), f"search-{depth}").tables[0].cells
        worst = sorted(cells, key=_health)[:_BEAM]
        beam = [chains[cell.row.name] for cell in worst]
        winners += [cell.row for cell in worst if depth > 1]
    return replace(spec, title="Worst paths", rows=tuple(winners))


def _extended(chain: Chain) -> list[Chain]:
    free = [line for line in range(len(PLAUSIBLE)) if line not in dict(chain)]
    return [tuple(sorted([*chain, (line, stage)])) for line in free for stage in PLAUSIBLE[line]]


def _text(chain: Chain) -> str:
    return " > ".join(stage for _, stage in chain)


def _health(cell: Cell) -> tuple[float, ...]:
    """Time to spare after the payload, then after presence, then what the oracle still sees."""
    spare = [
        sum(cell.seconds - t for t in times if t is not None)
        for times in (cell.payload, cell.presence)
    ]
    return (*spare, statistics.fmean(cell.oracle_nats or [0]))
