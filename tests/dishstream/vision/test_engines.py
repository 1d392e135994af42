import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from structlog.testing import capture_logs

from dishstream.errors import ServiceUnavailableError
from dishstream.settings import Settings
from dishstream.snapshot import State
from dishstream.vision.backbones import get_backbone
from dishstream.vision.cache import load_or_build
from dishstream.vision.embedding import encode_embeddings
from dishstream.vision.encoders import Encoders
from dishstream.vision.engines import base, cuda, factory
from dishstream.vision.engines.base import compute_mean_cosine
from dishstream.vision.engines.factory import open_engine
from dishstream.vision.engines.fp32 import Fp32Engine
from dishstream.vision.engines.int8 import detect_max_weight, open_int8_engine, open_session
from dishstream.vision.engines.samples import generate_sample_photos
from dishstream.vision.head.learner import PhotoLearner
from dishstream.vision.model import PhotoModel
from dishstream.vision.onnx_graph import INPUT_NAME, GraphBuilder
from dishstream.vision.towers import ImageTower
from tests.support.photos import BACKBONE, PRIOR, make_embedding, make_example

PHOTOS = generate_sample_photos(4, seed=5)
GRAY = (0.5, 0.5, 0.5)


@pytest.fixture
def small_tower():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 56, stride=56), torch.nn.Flatten())
    return ImageTower(network, GRAY, GRAY).requires_grad_(False)


def test_int8_resnet_matches_library_fp32_at_any_batch_size():
    backbone = get_backbone("resnet50")
    engine, tower = open_int8_engine(Settings()), backbone.load_image_tower(backbone.fetch_weights(None))
    reference = tower.network(tower.normalize_pixels(torch.tensor(PHOTOS))).numpy()
    outputs = engine.run(PHOTOS)
    assert compute_mean_cosine(outputs[:, :1024], reference) > 0.98
    np.testing.assert_allclose(engine.run(PHOTOS[:1]), outputs[:1], atol=1e-4)


@pytest.mark.parametrize("max_weight", [63, detect_max_weight()])
def test_int8_siglip_matches_fp32(max_weight):
    from transformers import SiglipVisionConfig

    torch.manual_seed(0)
    config = SiglipVisionConfig(
        hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
    )
    backbone, graph = get_backbone("siglip"), GraphBuilder(max_weight)
    tower = backbone.create_image_tower(config).eval().requires_grad_(False)
    session = open_session(
        graph.serialize(backbone.build_int8_graph(tower, generate_sample_photos(4), graph))
    )
    assert (
        compute_mean_cosine(session.run(None, {INPUT_NAME: PHOTOS})[0], Fp32Engine(tower, "cpu").run(PHOTOS))
        > 0.999
    )


def test_cached_start_uses_neither_pytorch_nor_telemetry(tmp_path):
    program = (
        "import sys; from dishstream.settings import Settings;"
        "from dishstream.vision.encoders import Encoders;"
        "assert Encoders(Settings(device='cpu')).engine.name == 'int8'; sys.exit('torch' in sys.modules)"
    )
    Encoders(Settings(device="cpu"))
    environment = {"HOME": str(tmp_path), "DISHSTREAM_CACHE": str(Settings().cache)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0
    assert list(tmp_path.iterdir()) == []  # telemetry would leave its device id here


def test_cuda_engine_matches_fp32_across_batch_sizes(small_tower):
    engine = cuda.CudaEngine(small_tower, "cpu", batch_sizes=(2, 8))
    for count in (1, 3):
        reference = Fp32Engine(small_tower, "cpu").run(PHOTOS[:count])
        assert compute_mean_cosine(engine.run(PHOTOS[:count]), reference) > 0.999
    assert engine.compile_thread.ident is None


@pytest.mark.parametrize("outcome", ["correct", "incorrect", "error"])
def test_uncompiled_network_serves_until_a_correct_one_is_compiled(small_tower, monkeypatch, outcome):
    release = threading.Event()

    def compile_network(network, **_):
        release.wait()
        if outcome == "error":
            raise RuntimeError("no C compiler")
        return lambda pixels: network(pixels) * (2 if outcome == "correct" else -1)

    monkeypatch.setattr(torch, "compile", compile_network)
    engine = cuda.CudaEngine(small_tower, "cpu", batch_sizes=(2,))
    uncompiled_outputs = engine.run(PHOTOS)
    release.set()
    engine.compile_thread.join()
    np.testing.assert_allclose(engine.run(PHOTOS), uncompiled_outputs * (2 if outcome == "correct" else 1))


def test_head_gives_the_same_scores_on_tensors_and_arrays(small_tower):
    names = ["rice", "beef", "kokum"]
    examples = [make_example([names[seed % 3]], seed) for seed in range(30)]
    examples[0].texts = {"kokum": make_embedding(["kokum"], 1).tobytes()}
    learner = PhotoLearner("siglip")
    learner.learn(examples, [False] * len(examples))
    outputs = np.array([make_embedding([name], 99) for name in names], np.float32)
    engine = cuda.CudaEngine(small_tower, "cpu", batch_sizes=(2,))
    for state in (None, learner.create_snapshot()):
        model = PhotoModel(BACKBONE, state)

        def score_outputs(convert, model=model):
            return convert(model).score(encode_embeddings(convert(outputs), BACKBONE), convert(PRIOR))

        actual = engine.run_with_head(PHOTOS[:1], lambda _: score_outputs(engine.copy_to_device))
        for actual_array, expected_array in zip(
            actual[1:], score_outputs(lambda value: value)[1:], strict=True
        ):
            np.testing.assert_allclose(actual_array, expected_array, atol=1e-4)


def test_cuda_engine_reports_out_of_memory_as_an_outage(small_tower):
    def exhaust_memory(_):
        raise torch.OutOfMemoryError

    with pytest.raises(ServiceUnavailableError, match="no free memory"):
        cuda.CudaEngine(small_tower, "cpu", batch_sizes=(2,)).run_with_head(PHOTOS[:1], exhaust_memory)


def test_unused_gpu_is_logged_with_the_reason(tmp_path, monkeypatch):
    (tmp_path / "0000:01:00.0").mkdir()
    (tmp_path / "0000:01:00.0/vendor").write_text("0x10de\n")
    (tmp_path / "0000:01:00.0/class").write_text("0x030200\n")
    monkeypatch.setattr(factory, "_PCI_DEVICES", tmp_path)
    with capture_logs() as logs:
        assert factory.select_device(Settings(device="cpu")) == "cpu"
    assert [entry["reason"] for entry in logs] == ["DISHSTREAM_DEVICE is cpu"]


def test_fp16_overflow_fails_agreement_check(small_tower):
    small_tower.network[0].weight *= 1e7
    with pytest.raises(RuntimeError, match="cosine"):
        cuda.CudaEngine(small_tower, "cpu", batch_sizes=(2,))


def test_failed_agreement_check_falls_back_to_fp32(monkeypatch):
    monkeypatch.setattr(base, "MIN_MEAN_COSINE", 1.1)
    assert open_engine(Settings(device="cpu")).name == "fp32"


def test_cache_builds_once_and_rebuilds_corrupt_entry(tmp_path):
    settings, build_calls = Settings(cache=tmp_path), []

    def load_metadata(_=None):
        return load_or_build(
            settings, "artifact", "key", lambda: build_calls.append(1) or State(meta={"a": 1})
        ).meta

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load_metadata, range(4))) == [{"a": 1}] * 4
    assert len(build_calls) == 1
    next(tmp_path.glob("*.safetensors")).write_bytes(b"corrupt")
    assert (load_metadata(), len(build_calls)) == ({"a": 1}, 2)
