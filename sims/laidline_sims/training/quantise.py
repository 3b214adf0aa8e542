"""Makes an exported network do its large products in 8-bit integers.

The file keeps its float weights, from which training resumes: ONNX Runtime rounds them as it
loads. Scales are fixed, so that no stream's result depends on the others in its batch.
"""

from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import nn

from laidline_sims.training.layers import Dense

_INPUT_STEP = np.float32(4 / 127)  # under one input in 10,000 lies beyond 4
_RUNTIME_OPERATORS = "com.microsoft"


def quantise(model: onnx.ModelProto, network: nn.Module) -> None:
    weights = {
        f"{name}.weight": layer.steps().numpy()
        for name, layer in network.named_modules()
        if isinstance(layer, Dense) and layer.is_rounded
    }
    if not weights:
        return
    graph, nodes = model.graph, []
    makers = {output: node for node in graph.node for output in node.output}

    def constant(name: str, value: Any) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    step, middle = constant("input_step", _INPUT_STEP), constant("input_zero", np.uint8(128))

    @cache
    def rounded(name: str) -> str:
        """Early, so that slicing and joining the taps move a quarter of the bytes."""
        maker, output = makers[name], f"{name}.rounded"
        if maker.op_type == "Slice":
            return add("Slice", [rounded(maker.input[0]), *maker.input[1:]], output)
        if maker.op_type == "Concat" and maker.attribute[0].i == -1:
            return add("Concat", list(map(rounded, maker.input)), output, axis=-1)
        return add("QuantizeLinear", [name, step, middle], output)

    for node in graph.node:
        product = makers.get(node.input[0]) if node.op_type == "Add" else None
        if not (product and product.op_type == "MatMul" and (name := product.input[1]) in weights):
            nodes.append(node)
            continue
        steps = constant(f"{name}.steps", weights[name])
        zeros = constant(f"{name}.zeros", np.zeros(len(weights[name]), np.int8))
        weight = add("QuantizeLinear", [name, steps, zeros], f"{name}.rounded")
        inputs = [rounded(product.input[0]), weight, step, steps, middle, "", node.input[1]]
        add("MatMulIntegerToFloat", inputs, node.output[0], domain=_RUNTIME_OPERATORS)
    model.opset_import.append(helper.make_opsetid(_RUNTIME_OPERATORS, 1))

    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    del graph.node[:]
    graph.node.extend(reversed(kept))
