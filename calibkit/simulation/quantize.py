"""Static INT8 quantization: 8-bit weights for each channel, and 8-bit activations over their calibrated range."""

import copy
import inspect
import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from calibkit.errors import needs_extra
from calibkit.simulation.network import CLIPPING, WEIGHTED, Feed, Network, onnx_errors

with needs_extra("onnx", "Quantizing the float model"):
    import onnx
    from onnxruntime import quantization, set_default_logger_severity

_WARNING, _FATAL = 2, 4  # the runtime's log levels; the first is its default


class _Reader:
    """ONNX Runtime's `CalibrationDataReader`."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def quantized_session(network: Network, feeds: Iterable[Feed]) -> Any:
    """A session of the model as calibrated on `feeds`. What follows the last layers stays float, as on the host."""
    with onnx_errors(f"quantize {network.path}"), TemporaryDirectory(prefix="calibkit-") as folder, _silenced():
        source, target = str(Path(folder, "float.onnx")), str(Path(folder, "int8.onnx"))
        onnx.save(_with_float_biases(network.proto), source)
        results = {node.output[0] for node in network.layers}
        activations = [
            node for node in network.proto.graph.node if node.op_type in CLIPPING and node.input[0] in results
        ]
        is_old = "optimize_model" in inspect.signature(quantization.quantize_static).parameters
        quantization.quantize_static(
            source,
            target,
            _Reader(feeds),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=[*WEIGHTED, *CLIPPING, "Softmax"],  # version 1.18 fails unless it calibrates those
            nodes_to_quantize=[node.name for node in (*network.layers, *activations)],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            **({"optimize_model": False} if is_old else {}),
        )
        return network.session(onnx.load(target))


def _with_float_biases(original: Any) -> Any:
    """Hides the biases from the quantizer, whose older versions overflow on those of a nearly dead channel."""
    proto = copy.deepcopy(original)
    layers = [node for node in proto.graph.node if node.op_type in WEIGHTED and any(node.input[2:])]
    for number, node in enumerate(layers):
        name = f"calibkit_bias_{number}"
        proto.graph.node.append(onnx.helper.make_node("Identity", [node.input[2]], [name], name))
        node.input[2] = name
    return proto


@contextmanager
def _silenced() -> Iterator[None]:
    """The quantizer prints and logs advice that is not for our user."""
    root, handler, disabled = logging.getLogger(), logging.NullHandler(), logging.root.manager.disable
    root.addHandler(handler)  # or its first message would configure the user's logging
    logging.disable(logging.WARNING)
    set_default_logger_severity(_FATAL)
    try:
        with redirect_stdout(StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        set_default_logger_severity(_WARNING)
        logging.disable(disabled)
        root.removeHandler(handler)
