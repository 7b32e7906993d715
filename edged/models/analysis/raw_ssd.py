"""Removes the sigmoid and the type conversions that follow a raw SSD head."""

from dataclasses import replace

from edged.graph.ir import Graph, Tensor
from edged.inference.scores import Activation, DenseScores
from edged.inference.specs import OutputLayout


def truncate_raw_ssd(graph: Graph, layout: OutputLayout) -> tuple[Graph, OutputLayout]:
    """Return the graph up to its logits, and the layout that thresholds them."""
    [decoder] = layout.decoders
    scores = decoder.scores
    assert isinstance(scores, DenseScores)
    outputs = list(map(_skip_conversions, graph.outputs))
    index = scores.classes.output_index
    if (op := outputs[index].get_producer("LOGISTIC")) and scores.activation is Activation.NONE:
        outputs[index] = _skip_conversions(op.inputs[0])
        decoder = replace(decoder, scores=replace(scores, activation=Activation.SIGMOID))
    return Graph(graph.inputs, outputs), replace(layout, decoders=(decoder,))


def _skip_conversions(tensor: Tensor) -> Tensor:
    while op := tensor.get_producer("QUANTIZE", "DEQUANTIZE"):
        tensor = op.inputs[0]
    return tensor
