"""The shipped ONNX files are also the checkpoint: training resumes from them."""

import warnings
from copy import deepcopy
from pathlib import Path

import onnx
import torch
from onnx.numpy_helper import to_array
from torch import nn

from laidline_sims.training.layers import BANDS, Past
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_sims.training.quantise import quantise
from laidline_stream.carriers.ripple import layout


def _export(
    network: nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str], path: Path
) -> None:
    axes = {name: {0: "streams", 1: "steps"} for name in [*inputs, *outputs]}
    axes["state"] = axes["next_state"] = {0: "streams"}
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is the one that keeps weight names
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            partial,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=axes,
            do_constant_folding=False,
            dynamo=False,
        )
    quantise(model := onnx.load(partial, "protobuf"), network)
    onnx.save(model, partial, "protobuf")
    partial.replace(path)


def save(marker: MarkerNetwork, reader: ReaderNetwork, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    marker, reader = deepcopy(marker).cpu(), deepcopy(reader).cpu()
    power, chips = torch.ones(2, 4, BANDS), torch.ones(2, 4, layout.CHIPS)
    marker_past, reader_past = Past(), Past()
    with torch.no_grad():
        marker.gains_db(power, chips, marker_past)
        reader.logits(power, reader_past)
    spectrum = torch.ones(2, 4, 2 * layout.MARKER_BINS)
    inputs = {"spectrum": spectrum, "chips": chips, "state": marker_past.state()}
    _export(marker, inputs, ["factors", "next_state"], folder / "marker.onnx")
    inputs = {"spectrum": torch.ones(2, 4, layout.READER_WINDOW + 2), "state": reader_past.state()}
    _export(reader, inputs, ["logits", "next_state"], folder / "reader.onnx")


def _stored(path: Path) -> dict[str, torch.Tensor]:
    return {t.name: torch.tensor(to_array(t)) for t in onnx.load(path).graph.initializer}


def load(folder: Path) -> tuple[MarkerNetwork, ReaderNetwork]:
    of_marker, of_reader = _stored(folder / "marker.onnx"), _stored(folder / "reader.onnx")
    marker, reader = MarkerNetwork(), ReaderNetwork(width=len(of_reader["out.weight"]))
    for network, stored in ((marker, of_marker), (reader, of_reader)):
        network.load_state_dict({key: stored[key] for key in network.state_dict()})
    return marker, reader
