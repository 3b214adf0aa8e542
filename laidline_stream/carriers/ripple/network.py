"""A streaming ONNX network whose memory travels as one row of state for each stream."""

from pathlib import Path

import onnxruntime

from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError


class Network:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # calls scale across cores; one small product does not
        options.log_severity_level = 3
        model = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            inputs = {entry.name: entry.shape for entry in self._session.get_inputs()}
            self.state_size: int = inputs["state"][1]
        except Exception:  # ONNX Runtime's errors share no narrower base
            raise LaidlineError(f"{path}: not a ripple network") from None
        self._outputs = [entry.name for entry in self._session.get_outputs()]

    def run(self, **inputs: Floats) -> list[Floats]:
        outputs: list[Floats] = self._session.run(self._outputs, inputs)
        return outputs
