"""Random stretches of a call, labelled from the parts that they were mixed from."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import soxr
from scipy.signal import butter, oaconvolve, sosfilt

from laidline_sims.corpus import audio_files
from laidline_sims.path import parse_path
from laidline_sims.sound import amplitude, fitted, scaled_to
from laidline_sims.stages.base import Rng
from laidline_sims.stages.noise import excerpt
from laidline_sims.training.speech import SPEECH_FOLDERS, files_in
from laidline_sims.training.speech_detector import sounds
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.spectra import RATE
from laidline_stream.carriers.speech.detector import BLOCK

BLOCKS = 80
_LENGTH = BLOCKS * BLOCK
_TIMES = np.arange(_LENGTH) / RATE
_LAG = 88  # samples by which the middle of a block's frames trails the middle of the block
_HAS_VOICES = ("babble", "callcentre", "office")
_PHONE_BAND = butter(4, (280, 3400), "bandpass", fs=RATE, output="sos").astype(np.float32)
_PATHS = {
    "clean": 40, "g711u": 20, "g711a": 10, "g711u > loss:10": 4, "loss:15,conceal=zero": 3,
    "clip:6": 2, "agc": 2, "denoise": 2, "amr-nb:4.75": 4, "amr-nb:12.2,dtx": 2,
    "amr-nb:7.4 > loss:10": 1, "gsm": 4, "opus:8,nb": 3, "opus:6,nb > loss:10": 1, "g729": 1,
}  # fmt: skip


def music_files(folder: Path, held_out: bool) -> list[Path]:
    """Files are named `source-track-number`. Every fourth track of each source is held out."""
    tracks: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in audio_files(folder):
        tracks[file.stem.partition("-")[0]][file.stem.rpartition("-")[0]].append(file)
    return [
        file
        for source in tracks.values()
        for number, files in enumerate(source.values())
        if (number % 4 == 0) == held_out
        for file in files
    ]


def block_powers(audio: Floats) -> Floats:
    late = np.concatenate((np.zeros(_LAG, np.float32), audio))[: len(audio) // BLOCK * BLOCK]
    return np.asarray(np.square(late).reshape(-1, BLOCK).mean(axis=1), np.float32)


def loudness(voice: Floats) -> Floats:
    """Each block of a clean voice against the least power that counts as speech."""
    powers = block_powers(sosfilt(_PHONE_BAND, voice))
    floor, peak = np.percentile(powers, (4, 95))
    return powers / np.float32(max(2e-3 * peak, min(5 * floor, 0.03 * peak), 1e-20))


class Scenes:
    def __init__(self, corpus: Path, music: Path) -> None:
        def load(files: list[Path]) -> list[Floats]:
            return [read_mono(file, RATE) for file in files]

        self._voices = load(files_in(corpus, "train", SPEECH_FOLDERS))
        self._rooms = load(files_in(corpus, "train", ("rir",)))
        self._music = load(music_files(music, held_out=False))
        noises = audio_files(corpus / "noise")
        self._crowds = load([file for file in noises if file.name.startswith(_HAS_VOICES)])
        self._noises = load([file for file in noises if not file.name.startswith(_HAS_VOICES)])
        self._paths = [parse_path(path) for path in _PATHS]
        self._path_shares = np.array(list(_PATHS.values())) / sum(_PATHS.values())

    def draw(self, rng: Rng, only_music: bool) -> tuple[Floats, Floats, Floats]:
        """Audio, then for each block the (speech, sound) labels and how much each one counts."""
        voice, loud = np.zeros(_LENGTH, np.float32), np.zeros(BLOCKS, np.float32)
        has_voice = not only_music and rng.random() < 0.55
        if has_voice:
            voice, loud = self._talk(rng)
        other, is_music = self._other(rng, has_voice, only_music)
        noise, crowd = self._background(rng, has_voice or bool(other.any()))

        noise_powers, other_powers = block_powers(noise), block_powers(other)
        usual_noise = np.median(noise_powers)
        speech = loud > 1
        # Nobody could hear these, or say on which side of the line they fall.
        buried = block_powers(voice) < 0.2 * noise_powers + 0.05 * is_music * other_powers
        unsure = (speech & buried) | ((loud > 0.4) & (loud < 1.5))
        near_speech = np.convolve(speech, np.ones(3), "same") > 0
        busy = other_powers > max(usual_noise, 1e-3 * other_powers.max())
        sound = speech | busy | (noise_powers > 4 * usual_noise)
        pause_weight = 0.0 if crowd else np.where(near_speech, 0.4, 1.0 if has_voice else 2.0)
        weights = np.where(speech, 1.5, pause_weight) * ~unsure, 0.3 * (busy | ~unsure)

        audio = voice + other + noise
        if rng.random() < 0.18:  # it is part of the floor, and hides nothing
            audio += scaled_to(sounds.hum(_TIMES, rng), amplitude(rng.uniform(-20, 25)))
        if rng.random() < 0.4:
            audio = sosfilt(_PHONE_BAND, audio)
        audio = audio * (amplitude(rng.uniform(-30, -2)) / (np.abs(audio).max() + 1e-9))
        path = self._paths[rng.choice(len(self._paths), p=self._path_shares)]
        return (
            fitted(path.apply(audio, RATE, rng), _LENGTH),
            np.stack((speech, sound), axis=1).astype(np.float32),
            np.stack(weights, axis=1).astype(np.float32),
        )

    def _crop(self, clips: list[Floats], speed: float, rng: Rng) -> Floats:
        piece = excerpt(clips[rng.integers(len(clips))], int(_LENGTH * speed) + 8, rng)
        audio = fitted(soxr.resample(piece, RATE * speed, RATE, "LQ"), _LENGTH)
        return scaled_to(sounds.coloured(audio, 3, rng), 1.0)

    def _in_room(self, audio: Floats, rng: Rng) -> Floats:
        response = self._rooms[rng.integers(len(self._rooms))]
        return scaled_to(oaconvolve(audio, response)[:_LENGTH], 1.0)

    def _voice(self, rng: Rng) -> tuple[Floats, Floats]:
        voice = self._crop(self._voices, rng.integers(16, 26) / 20, rng)
        if rng.random() < 0.2:
            voice = self._in_room(voice, rng)
        return voice, loudness(voice)

    def _talk(self, rng: Rng) -> tuple[Floats, Floats]:
        voice, loud = self._voice(rng)
        if rng.random() < 0.3:  # a second talker, at quite another level
            second, second_loud = self._voice(rng)
            turn, gain = int(rng.integers(10, BLOCKS - 10)), amplitude(rng.uniform(-35, 10))
            voice[turn * BLOCK - _LAG :] = gain * second[turn * BLOCK - _LAG :]
            loud[turn:] = second_loud[turn:]
        if rng.random() < 0.6:  # a wait, before or between turns
            start = int(rng.choice((0, int(rng.integers(BLOCKS)))))
            end = start + int(rng.integers(5, 65))
            voice[max(0, start * BLOCK - _LAG) : end * BLOCK - _LAG] = 0
            loud[start:end] = 0
        return voice, loud

    def _other(self, rng: Rng, has_voice: bool, only_music: bool) -> tuple[Floats, bool]:
        """Tones or music, and whether it is music."""
        kind = rng.random()
        if not only_music and kind < (0.4 if has_voice else 0.13):
            return np.zeros(_LENGTH, np.float32), False
        is_music = only_music or rng.random() < 0.6
        if not is_music:
            make = sounds.line_signal if rng.random() < 0.5 else sounds.beeps
            other = make(_TIMES, rng)
            other *= amplitude(rng.uniform(-15, 30)) / (np.abs(other).max() + 1e-9)
        else:
            if rng.random() < 0.12:
                other = scaled_to(sounds.tune(_TIMES, rng), 1.0)
            else:
                other = self._crop(self._music, rng.integers(14, 31) / 20, rng)
            other *= amplitude(rng.uniform(-20, 6) if has_voice else 0)
        if rng.random() < 0.25:
            cut = int(rng.integers(_LENGTH))
            other[slice(cut) if rng.random() < 0.5 else slice(cut, None)] = 0
        return other, is_music

    def _background(self, rng: Rng, under_something: bool) -> tuple[Floats, bool]:
        """The line's floor, and whether it has voices in it."""
        kind = rng.random() * (1 if under_something else 0.7)
        noise = np.zeros(_LENGTH, np.float32)
        crowd = kind < 0.04
        if kind < 0.25:
            noise = self._crop(
                self._crowds if crowd else self._noises, rng.integers(14, 28) / 20, rng
            )
        elif kind < 0.7:
            noise = scaled_to(sounds.hiss(_TIMES, rng), 1.0)
        noise *= amplitude(-rng.choice((rng.uniform(0, 20), rng.uniform(15, 55))))
        if rng.random() < 0.15:  # a gap, or a line that opens late
            start = int(rng.choice((0, int(rng.integers(_LENGTH)))))
            noise[start : start + int(rng.integers(_LENGTH // 3))] = 0
        return noise, crowd
