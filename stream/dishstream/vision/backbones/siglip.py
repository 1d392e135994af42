"""SigLIP's base transformer: specification, image and text towers, and int8 graph.

A few channels and a few patches have outlier activations. Each channel is therefore centred and scaled by
calibration statistics, and each patch is quantised dynamically. Attention, residual sums and layer norms stay
in float.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dishstream.vision.arrays import Array, FloatArray
from dishstream.vision.backbones.base import Backbone, TextTower
from dishstream.vision.weights import load_weights

if TYPE_CHECKING:
    from torch import Tensor, nn
    from transformers import SiglipVisionConfig

    from dishstream.photos.decode import Pixels
    from dishstream.vision.onnx_graph import GraphBuilder
    from dishstream.vision.towers import ImageTower

# Slightly more than the magnitude of GELU's minimum, so that the shifted output needs no sign bit.
_GELU_OFFSET = np.float32(0.171)


class Siglip(Backbone):
    name = "siglip"
    repository = "google/siglip-base-patch16-224"
    revision = "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"
    files = ("model.safetensors", "config.json", "spiece.model", "tokenizer_config.json")
    image_weights_prefix = "vision_model."
    pixel_mean = (0.5, 0.5, 0.5)
    pixel_std = (0.5, 0.5, 0.5)
    text_dim = 768
    embedding_dim = 768
    prompts = ("a photo of {}, a type of food.", "a dish made with {}.")
    food_margin = 1.9
    kernel_sharpness = 1.3
    int8_batch_size = 1
    calibration_photo_count = 8

    def create_image_tower(self, config: SiglipVisionConfig | None = None) -> ImageTower:
        """`config` defaults to the architecture of the pretrained weights."""
        from transformers import SiglipVisionConfig, SiglipVisionModel

        from dishstream.vision.towers import ImageTower

        model = SiglipVisionModel(config or SiglipVisionConfig())
        return ImageTower(
            getattr(model, "vision_model", model), self.pixel_mean, self.pixel_std, _encode_images
        )

    def load_text_tower(self, directory: Path) -> TextTower:
        import torch
        from transformers import SiglipTextConfig, SiglipTextModel, SiglipTokenizer

        model = SiglipTextModel(SiglipTextConfig(bos_token_id=None, eos_token_id=1))
        network: Any = getattr(model, "text_model", model).eval()
        tokenizer: Any = SiglipTokenizer(str(directory / "spiece.model"))
        load_weights(network, directory / self.files[0], "text_model.")

        @torch.inference_mode()
        def embed_texts(texts: Sequence[str]) -> FloatArray:
            tokens = tokenizer(list(texts), padding="max_length", max_length=64, truncation=True)
            pooled = network(input_ids=torch.tensor(tokens["input_ids"])).pooler_output
            return np.asarray(torch.nn.functional.normalize(pooled))

        return embed_texts

    def build_int8_graph(self, tower: ImageTower, samples: Pixels, graph: GraphBuilder) -> str:
        network = tower.network
        statistics = _collect_input_statistics(tower, samples)
        conv, positions = network.embeddings.patch_embedding, network.embeddings.position_embedding.weight
        patch_count, dim = positions.shape
        x = graph.add_normalized_input(tower.mean.numpy(), tower.std.numpy())
        x = graph.add_node("Conv", x, conv.weight.numpy(), conv.bias.numpy(), strides=list(conv.stride))
        x = graph.add_node("Reshape", x, [0, dim, patch_count])
        x = graph.add_node("Add", graph.add_node("Transpose", x, perm=[0, 2, 1]), positions.numpy())
        for layer in network.encoder.layers:
            attention, mlp = layer.self_attn, layer.mlp
            projections = [attention.q_proj, attention.k_proj, attention.v_proj]
            qkv = _add_int8_linear(graph, x, projections, statistics, norm=layer.layer_norm1)
            slices = [graph.add_node("Slice", qkv, [i * dim], [(i + 1) * dim], [2]) for i in range(3)]
            attended = graph.add_node("MultiHeadAttention", *slices, num_heads=attention.num_heads)
            x = graph.add_node("Add", x, _add_int8_linear(graph, attended, [attention.out_proj], statistics))
            hidden = _add_int8_linear(graph, x, [mlp.fc1], statistics, norm=layer.layer_norm2)
            hidden = graph.add_node("FastGelu", hidden)
            hidden = _add_int8_linear(graph, hidden, [mlp.fc2], statistics, after_gelu=True)
            x = graph.add_node("Add", x, hidden)
        return _add_pooling_head(graph, network.head, _add_layer_norm(graph, x, network.post_layernorm))


def _encode_images(network: Any, x: Tensor) -> Tensor:
    pooled: Tensor = network(pixel_values=x).pooler_output
    return pooled


def _collect_input_statistics(tower: ImageTower, samples: Pixels) -> dict[nn.Module, tuple[Array, Array]]:
    """Return the mean and the spread of each input channel, by linear layer.

    The spread is the quartic mean of the absolute deviation, relative to the largest in the same patch.
    """
    import torch

    statistics = {}

    def record_statistics(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].flatten(0, -2)
        mean = rows.mean(dim=0)
        deviations = (rows - mean).abs()
        relative_deviations = deviations / deviations.amax(dim=1, keepdim=True).clamp(min=1e-9)
        statistics[module] = (mean.numpy(), relative_deviations.pow(4).mean(dim=0).pow(0.25).numpy())

    layers = [module for module in tower.network.encoder.modules() if isinstance(module, torch.nn.Linear)]
    hooks = [layer.register_forward_pre_hook(record_statistics) for layer in layers]
    tower(torch.tensor(samples))
    for hook in hooks:
        hook.remove()
    return statistics


def _add_int8_linear(
    graph: GraphBuilder,
    x: str,
    layers: list[nn.Linear],
    statistics: dict[nn.Module, tuple[Array, Array]],
    *,
    norm: nn.LayerNorm | None = None,
    after_gelu: bool = False,
) -> str:
    """Apply `layers`, which share the input `x`, as one matrix product. `norm` is applied to `x` first."""
    weights = np.concatenate([layer.weight.numpy() for layer in layers])
    bias = np.concatenate([layer.bias.numpy() for layer in layers])
    mean, spread = statistics[layers[0]]
    # SmoothQuant: the imbalance between channels is split equally between inputs and weights.
    smoothing = np.sqrt(np.maximum(spread, 1e-3) / np.maximum(np.sqrt((weights**2).mean(axis=0)), 1e-5))
    center = np.full_like(mean, -_GELU_OFFSET) if after_gelu else mean
    if norm:
        gain, offset = norm.weight.numpy() / smoothing, (norm.bias.numpy() - center) / smoothing
        x = graph.add_node("LayerNormalization", x, gain, offset, epsilon=norm.eps)
    elif after_gelu:
        smoothing = np.ones_like(smoothing)
        x = graph.add_node("Sub", x, center)
    else:
        x = graph.add_node("Mul", graph.add_node("Sub", x, center), 1 / smoothing)
    level_count, zero_point = (255, np.uint8(0)) if after_gelu else (127, np.uint8(128))
    peaks = graph.add_node("ReduceMax", x if after_gelu else graph.add_node("Abs", x), axes=[2])
    peaks = graph.add_node("Add", peaks, 1e-9)
    input_scale = np.float32(1 / level_count)
    x = graph.add_node("Mul", x, graph.add_node("Reciprocal", peaks))
    x = graph.add_node("QuantizeLinear", x, input_scale, zero_point)
    quantized, weight_scales = graph.quantize_weights(weights * smoothing)
    dequantized = quantized * weight_scales[:, None] / smoothing
    product = graph.add_node("MatMulIntegerToFloat", x, quantized.T, input_scale, weight_scales, zero_point)
    corrected_bias = bias + weights @ mean - dequantized @ (mean - center)
    return graph.add_node("Add", graph.add_node("Mul", product, peaks), corrected_bias)


def _add_layer_norm(graph: GraphBuilder, x: str, norm: nn.LayerNorm) -> str:
    return graph.add_node("LayerNormalization", x, norm.weight.numpy(), norm.bias.numpy(), epsilon=norm.eps)


def _add_pooling_head(graph: GraphBuilder, head: Any, tokens: str) -> str:
    attention = head.attention
    query, key, value = np.split(attention.in_proj_weight.numpy(), 3)
    query_bias, _, value_bias = np.split(attention.in_proj_bias.numpy(), 3)
    probe = head.probe.numpy() @ query.T + query_bias
    attended = graph.add_single_query_attention(probe, tokens, key, value, value_bias, attention.num_heads)
    x = graph.add_linear(attended, attention.out_proj)
    hidden = graph.add_linear(_add_layer_norm(graph, x, head.layernorm), head.mlp.fc1)
    return graph.add_node("Add", x, graph.add_linear(graph.add_node("FastGelu", hidden), head.mlp.fc2))
