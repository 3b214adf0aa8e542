"""The AudioSeal carrier: weights on a device, shared by all streams."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.audioseal import weights
from laidline_stream.carriers.audioseal.checkpoint import Checkpoint
from laidline_stream.carriers.audioseal.embedder import AudioSealEmbedder
from laidline_stream.carriers.audioseal.engine import Engine
from laidline_stream.carriers.audioseal.layout import SAMPLE_RATE
from laidline_stream.carriers.audioseal.network import (
    GeneratorNetwork,
    build_detector,
    build_generator,
)
from laidline_stream.carriers.audioseal.presence import THRESHOLD
from laidline_stream.carriers.audioseal.scanner import (
    BASE,
    STREAMING,
    AudioSealScanner,
    compile_kernels,
)
from laidline_stream.carriers.audioseal.scorer import NetworkScorer, run_together
from laidline_stream.carriers.audioseal.tape import BLOCK
from laidline_stream.payload.code import BCH, Code
from laidline_stream.payload.keys import Key


class AudioSeal:
    name = "audioseal"
    sample_rate = SAMPLE_RATE
    block = BLOCK
    threshold = THRESHOLD
    payload_seconds = 8.0

    def __init__(self, folder: Path | None, engine: Engine, plain_bits: bool = False) -> None:
        self.engine = engine
        self.detector_file = file = weights.fetch("detector", folder)
        self.scorer = NetworkScorer(
            build_detector(Checkpoint(file.path), engine, file.causal), engine
        )
        self._folder = folder
        self._plain_bits = plain_bits
        compile_kernels()

    @cached_property
    def _generator(self) -> GeneratorNetwork:
        """Loaded on first use, since reading needs only the detector."""
        file = weights.fetch("generator", self._folder)
        if file.causal != self.detector_file.causal:
            raise LaidlineError(
                f"{file.path} and {self.detector_file.path} are not a pair: "
                "only one of them is the streaming model"
            )
        return build_generator(Checkpoint(file.path), self.engine, file.causal)

    def embedder(
        self, key: Key, id: int, sample_rate: int, clock: object = None
    ) -> AudioSealEmbedder:
        causal, word = self.detector_file.causal, BCH.encode(key.seal(id))
        return AudioSealEmbedder(self._generator, self.engine, causal, word, sample_rate)

    def binder(self, code: Code, key: Key, id: int, clock: object) -> str:
        return "an AudioSeal mark has no room to bind its words"

    def scanner(self) -> AudioSealScanner:
        profile = STREAMING if self.detector_file.causal else BASE
        return AudioSealScanner(self.scorer, profile, self._plain_bits)

    def score(self, scanners: Sequence[AudioSealScanner], audio: Floats) -> None:
        tasks = [scanner.take(blocks) for scanner, blocks in zip(scanners, audio, strict=True)]
        run_together(self.scorer, tasks)
