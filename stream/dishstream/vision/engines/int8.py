"""The optimised CPU engine: int8 in ONNX Runtime, with one small batch per core."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from dishstream.photos.decode import INPUT_SIZE, Pixels
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.utils.threads import get_cpu_count
from dishstream.vision.arrays import FloatArray
from dishstream.vision.backbones import get_backbone
from dishstream.vision.backbones.base import Backbone
from dishstream.vision.cache import load_or_build
from dishstream.vision.engines.base import Engine, check_agreement
from dishstream.vision.onnx_graph import INPUT_NAME, GraphBuilder

if TYPE_CHECKING:
    from dishstream.vision.towers import ImageTower

# Increment with any change to the graphs, to invalidate cached ones.
_GRAPH_REVISION = 1
_CHECK_PHOTO_COUNT = 4


def open_session(model: bytes, thread_count: int = 1) -> Any:
    # ONNX Runtime sends telemetry on import unless this variable is already set.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Int8Engine(Engine):
    """`state` comes from `quantize_tower`. Raises RuntimeError if the graph disagrees with fp32."""

    name = "int8"

    def __init__(self, backbone: Backbone, state: State) -> None:
        self.thread_count, self.batch_size = get_cpu_count(), backbone.int8_batch_size
        self._session = open_session(state.arrays["graph"].tobytes())
        check_agreement(self.run(state.arrays["photos"]), state.arrays["fp32"])

    def run(self, pixels: Pixels) -> FloatArray:
        outputs: FloatArray = self._session.run(None, {INPUT_NAME: pixels})[0]
        return outputs


def open_int8_engine(settings: Settings) -> Int8Engine:
    backbone, max_weight = get_backbone(settings.backbone), detect_max_weight()

    def build_state() -> State:
        tower = backbone.load_image_tower(backbone.fetch_weights(settings.weights))
        return quantize_tower(backbone, tower, max_weight)

    return Int8Engine(
        backbone, load_or_build(settings, "int8", f"{_GRAPH_REVISION} {max_weight}", build_state)
    )


def quantize_tower(backbone: Backbone, tower: "ImageTower", max_weight: int) -> State:
    """Return the int8 graph, with held-out sample photos and their fp32 outputs for the startup check."""
    from dishstream.vision.engines.fp32 import Fp32Engine
    from dishstream.vision.engines.samples import generate_sample_photos

    graph, calibration_photos = (
        GraphBuilder(max_weight),
        generate_sample_photos(backbone.calibration_photo_count),
    )
    model = graph.serialize(backbone.build_int8_graph(tower, calibration_photos, graph))
    check_photos = generate_sample_photos(_CHECK_PHOTO_COUNT, seed=1)
    reference = Fp32Engine(tower, "cpu").run(check_photos)
    return State({"graph": np.frombuffer(model, np.uint8), "photos": check_photos, "fp32": reference})


def detect_max_weight() -> int:
    """Return the largest weight magnitude that this CPU multiplies exactly: 127 or 63.

    x86 without VNNI accumulates pairs of products in 16 bits, which 8-bit weights can overflow.
    """
    graph = GraphBuilder(127)
    rows = graph.add_node("Reshape", INPUT_NAME, [-1, INPUT_SIZE])
    sums = graph.add_node("MatMulIntegerToFloat", rows, np.full((INPUT_SIZE, 16), 127, np.int8), 1.0, 1.0)
    white_photo = np.full((1, INPUT_SIZE, INPUT_SIZE, 3), 255, np.uint8)
    outputs = open_session(graph.serialize(sums)).run(None, {INPUT_NAME: white_photo})[0]
    return 127 if (outputs == INPUT_SIZE * 255 * 127).all() else 63
