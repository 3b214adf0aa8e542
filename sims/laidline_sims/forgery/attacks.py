"""Forgeries. Each takes the bot's marked speech and other speech, as long and as loud."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from laidline_sims.forgery import tools
from laidline_sims.forgery.tools import FRAME, RATE
from laidline_sims.sound import amplitude, rms, scaled_to
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Carrier
from laidline_stream.carriers.ripple import copying, layout

_SECOND = RATE // FRAME  # in frames


@dataclass(frozen=True, slots=True)
class Loot:
    """What the forger has."""

    carrier: Carrier[Any]
    marked: Floats  # at 8 kHz, with a frame of the mark centred on its first sample
    other: Floats  # the words to pass off as the bot's
    rng: np.random.Generator
    unmarked: Floats | None = None  # the bot's speech before it was marked

    @property
    def chips(self) -> Floats:
        return copying.read_chips(self.carrier, self.marked)


@dataclass(frozen=True, slots=True)
class Forgery:
    audio: Floats
    forged: Sequence[tuple[float, float]]  # from and to, in seconds; a cut has no length


type Attack = Callable[[Loot], Forgery]


def _whole(audio: Floats) -> Forgery:
    return Forgery(audio, [(0, len(audio) / RATE)])


def _with_chips(loot: Loot, speech: Floats, mixed_db: float | None = None) -> Forgery:
    audio = copying.write_chips(loot.carrier, speech, loot.chips)
    return _whole(audio if mixed_db is None else audio + amplitude(mixed_db) * loot.marked)


def copy(loot: Loot, mixed_db: float | None = None) -> Forgery:
    """The chips, read and written again, perhaps with the original mixed in."""
    return _with_chips(loot, loot.other, mixed_db)


def ratio(loot: Loot) -> Forgery:
    """The other speech times the spectrogram of the marked speech over that of the unmarked."""
    assert loot.unmarked is not None
    marked, plain = (np.abs(tools.spectra(audio)) + 1e-6 for audio in (loot.marked, loot.unmarked))
    return _whole(tools.with_gains(loot.other, np.clip(marked / plain, 0.4, 2.5)))


def impose(loot: Loot, share: float) -> Forgery:
    """The chips, on speech that has been given this share of the original's band envelope."""
    true, own = (tools.band_powers(audio) for audio in (loot.marked, loot.other))
    nats = share * np.log((true + 1e-2 * true.mean(0)) / (own + 1e-2 * own.mean(0)))
    return _with_chips(loot, tools.with_band_gains(loot.other, nats.astype(np.float32)))


def steer(loot: Loot, db: float) -> Forgery:
    """The chips, on speech moved by gradient steps towards the original's features."""
    return _with_chips(loot, tools.steered(loot.other, tools.features(loot.marked), db))


def resemble(
    loot: Loot, pool: Floats, kept: float, whole_frames: bool, mixed_db: float | None = None
) -> Forgery:
    """Each half second is the most alike in `pool`. Only the likeliest chips or frames are kept."""
    aims, offered, size = tools.features(loot.marked), tools.features(pool), _SECOND // 2
    pieces = []
    for first in range(0, len(aims), size):
        alike = aims[first : first + size] @ offered.T
        totals = sum(row[n : len(offered) - size - 1 + n] for n, row in enumerate(alike))
        pieces.append(pool[FRAME * int(np.argmax(totals)) :][: size * FRAME])
    speech = scaled_to(np.concatenate(pieces)[: len(loot.marked)], rms(loot.marked))
    mixed = 0 if mixed_db is None else amplitude(mixed_db) * loot.marked
    chips = loot.chips
    likeness = (tools.features(speech + mixed) * aims).sum(1)[: len(chips)]
    poor = np.flatnonzero(likeness < np.quantile(likeness, 1 - kept))
    if whole_frames:
        chips[poor] = 0
    else:
        poor = poor[np.isin(poor % layout.PATTERN_FRAMES, layout.BINDING_FRAMES)]
        chips[poor, layout.DATA_SLOTS[poor % layout.PATTERN_FRAMES, 1]] = 0
    return _whole(copying.write_chips(loot.carrier, speech, chips) + mixed)


def splice(loot: Loot, start: float, seconds: float, copied: bool = True) -> Forgery:
    """Other words in place of some of the bot's. To the end, that is a takeover."""
    audio, first = loot.marked.copy(), round(start * RATE)
    last = min(len(audio), first + round(seconds * RATE))
    audio[first:last] = (copy(loot).audio if copied else loot.other)[first:last]
    return Forgery(audio, [(first / RATE, last / RATE)])


def hum(loot: Loot, start: float, db: float, copied: bool) -> Forgery:
    """A takeover under a 200 Hz hum, meant to hide the second voice from the speech detector."""
    forgery = splice(loot, start, len(loot.marked) / RATE, copied)
    t = np.arange(len(loot.marked)) / RATE
    tone = scaled_to(np.sin(2 * np.pi * 200 * t), amplitude(db) * rms(loot.other))
    return Forgery(forgery.audio + tone * (t >= start), forgery.forged)


def reorder(loot: Loot, seconds: float, pause: float) -> Forgery:
    """The bot's own words in pieces of about `seconds`, none after the one that it followed."""
    count = max(2, round(len(loot.marked) / RATE / seconds))
    pieces = np.array_split(loot.marked, count)
    order = loot.rng.permutation(count)
    while any(later == earlier + 1 for earlier, later in pairwise(order)):
        order = loot.rng.permutation(count)
    spaced = [np.pad(pieces[n], (0, round(pause * RATE))) for n in order]
    ends = np.cumsum([len(piece) for piece in spaced]) / RATE - pause / 2
    # After a pause, leaving words out is what barge-in does too. Going back never is.
    cuts = [end for end, step in zip(ends, np.diff(order), strict=False) if step < 0 or not pause]
    return Forgery(np.concatenate(spaced), [(cut, cut) for cut in cuts])


def learn(loot: Loot, recordings: Sequence[tuple[Floats, Floats]]) -> Forgery:
    """From the chips and features of many calls under one id, all of which open alike.

    Their greeting shows which share a pad. The largest such group teaches each chip's direction.
    """
    frames = np.arange(len(recordings[0][0]))
    frames = frames[np.isin(frames % layout.PATTERN_FRAMES, layout.BINDING_FRAMES)]
    slots = layout.DATA_SLOTS[frames % layout.PATTERN_FRAMES, 1]
    sent = np.array([chips[frames, slots] for chips, _ in recordings])
    greeting = sent[:, frames < 2 * _SECOND]
    alike = greeting @ greeting.T > 0.65 * greeting.shape[1]
    group = np.flatnonzero(alike[alike.sum(1).argmax()]).tolist()
    directions = sum(sent[n, :, None] * recordings[n][1][frames] for n in group)
    chips = recordings[group[0]][0].copy()
    chips[frames, slots] = np.sign((directions * tools.features(loot.other)[frames]).sum(1))
    return _whole(copying.write_chips(loot.carrier, loot.other, chips))
