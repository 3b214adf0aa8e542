"""Stages that change level or polarity."""

from dataclasses import dataclass

import numpy as np

from laidline_sims.sound import Signal, amplitude, fitted, scaled_to
from laidline_sims.stages.base import Rng, Stage, number

_AGC_BLOCK_SECONDS = 0.01
_AGC_GATE = amplitude(-60)  # quieter blocks are pauses, in which the gain holds
_AGC_ATTACK, _AGC_RELEASE = 0.3, 0.02  # a block: time constants of about 30 and 500 ms
_COMPRESSOR_BLOCK_SECONDS = 0.001


@dataclass(frozen=True)
class Gain(Stage):
    db: float = number(-120, 60)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        return signal.with_samples(signal.samples * amplitude(self.db))


@dataclass(frozen=True)
class Invert(Stage):
    def process(self, signal: Signal, rng: Rng) -> Signal:
        return signal.with_samples(-signal.samples)


@dataclass(frozen=True)
class Clip(Stage):
    """Hard clipping at `db` under the audio's peak."""

    db: float = number(0, 60, 12.0)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        ceiling = float(np.abs(signal.samples).max()) * amplitude(-self.db)
        return signal.with_samples(np.clip(signal.samples, -ceiling, ceiling))


@dataclass(frozen=True)
class Agc(Stage):
    """Causal automatic gain control, quick to turn down and slow to turn up."""

    target_dbfs: float = number(-60, 0, -20.0)
    max_gain_db: float = number(0, 60, 30.0)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        block = signal.count(_AGC_BLOCK_SECONDS)
        n_blocks = -(-len(signal.samples) // block)
        blocks = fitted(signal.samples, n_blocks * block).reshape(n_blocks, block)
        target = amplitude(self.target_dbfs)
        envelope = [target]
        for level in np.sqrt(np.mean(np.square(blocks), axis=1)).tolist():
            speed = _AGC_ATTACK if level > envelope[-1] else _AGC_RELEASE * (level > _AGC_GATE)
            envelope.append(envelope[-1] + speed * (level - envelope[-1]))
        gains = np.minimum(target / np.array(envelope), amplitude(self.max_gain_db))
        smooth = np.interp(np.arange(len(signal.samples)) / block, np.arange(n_blocks + 1), gains)
        return signal.with_samples(np.clip(signal.samples * smooth, -1, 1))


@dataclass(frozen=True)
class Compressor(Stage):
    """A feed-forward compressor, fast enough to flatten syllables. The level is kept."""

    ratio: float = number(1, 100, 4.0)
    threshold_db: float = number(-60, 20, -10.0)  # against the audio's RMS
    attack_ms: float = number(0.1, 1000, 5.0)
    release_ms: float = number(1, 5000, 50.0)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        block = max(1, signal.count(_COMPRESSOR_BLOCK_SECONDS))
        peaks = np.maximum.reduceat(np.abs(signal.samples), range(0, len(signal.samples), block))
        over_db = 20 * np.log10(peaks / (signal.rms or 1.0) + 1e-9) - self.threshold_db
        times_ms = np.array([self.attack_ms, self.release_ms])
        attack, release = (1 - np.exp(-1000 * block / signal.sample_rate / times_ms)).tolist()
        cuts_db = [0.0]
        for wanted in (np.maximum(over_db, 0) * (1 - 1 / self.ratio)).tolist():
            change = wanted - cuts_db[-1]
            cuts_db.append(cuts_db[-1] + change * (attack if change > 0 else release))
        cut_db = np.interp(np.arange(len(signal.samples)) / block, range(len(cuts_db)), cuts_db)
        return signal.with_samples(scaled_to(signal.samples * 10 ** (-cut_db / 20), signal.rms))
