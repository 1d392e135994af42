"""CLIP's ResNet-50: specification, image and text towers, and int8 graph.

Its activation ranges differ between channels by orders of magnitude, so per-tensor quantisation is
inaccurate. Each channel therefore has its own scale, which is folded into the adjacent weights, and the
runtime executes plain int8 operators.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dishstream.vision.arrays import Array, FloatArray
from dishstream.vision.backbones.base import Backbone, TextTower
from dishstream.vision.weights import load_weights

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dishstream.photos.decode import Pixels
    from dishstream.vision.onnx_graph import GraphBuilder
    from dishstream.vision.towers import ImageTower

# At 0, all channels share the widest channel's scale. At 1, each uses its own calibration range, and clips
# any value outside it.
_EQUALIZATION_EXPONENT = 0.5
_HEADROOM = 1.0
_LATE_STAGE_HEADROOM = 2.2
_MAX_CALIBRATION_PATCHES = 8192
_UNIT_SCALE = np.float32(1)
_UNSIGNED_ZERO, _SIGNED_ZERO = np.uint8(0), np.uint8(128)


class ClipResNet50(Backbone):
    name = "resnet50"
    repository = "timm/resnet50_clip.openai"
    revision = "ec3d92cf63a5f9d591f0d611b736895966c73076"
    files = ("open_clip_model.safetensors", "open_clip_config.json")
    image_weights_prefix = "visual."
    pixel_mean = (0.48145466, 0.4578275, 0.40821073)
    pixel_std = (0.26862954, 0.26130258, 0.27577711)
    text_dim = 1024
    embedding_dim = 2048
    prompts = ("a photo of {}, a type of food.", "a dish made with {}.", "a photo of fresh {}.", "{} recipe")
    food_margin = 1.3
    kernel_sharpness = 1
    int8_batch_size = 4
    calibration_photo_count = 16

    def create_image_tower(self) -> ImageTower:
        from open_clip.modified_resnet import ModifiedResNet
        from torch import nn

        from dishstream.vision.towers import ImageTower

        network = ModifiedResNet([3, 4, 6, 3], self.text_dim, heads=32)
        for name, parameter in network.named_parameters():
            if name.endswith("bn3.weight"):  # initialised to zero, which would disable every residual branch
                nn.init.uniform_(parameter, 0.5, 1)
        return ImageTower(network, self.pixel_mean, self.pixel_std, _encode_images)

    def load_text_tower(self, directory: Path) -> TextTower:
        import torch
        from open_clip import CLIP, SimpleTokenizer

        weights_path, config_path = (directory / name for name in self.files)
        network = CLIP(**json.loads(config_path.read_bytes())["model_cfg"]).eval()
        del network.visual
        tokenizer = SimpleTokenizer()
        load_weights(network, weights_path)

        @torch.inference_mode()
        def embed_texts(texts: Sequence[str]) -> FloatArray:
            tokens = tokenizer(list(texts))
            end_positions = tokens.argmax(dim=1)
            # Attention is causal, so dropping the padding saves most of the work and changes no output.
            length = int(end_positions.max()) + 1
            x = network.token_embedding(tokens[:, :length]) + network.positional_embedding[:length]
            x = network.ln_final(network.transformer(x, attn_mask=network.attn_mask[:length, :length]))
            projected = x[torch.arange(len(texts)), end_positions] @ network.text_projection
            return np.asarray(torch.nn.functional.normalize(projected))

        return embed_texts

    def build_int8_graph(self, tower: ImageTower, samples: Pixels, graph: GraphBuilder) -> str:
        network = tower.network
        x = _add_float_stem(graph, tower, samples)
        for stage in (network.layer1, network.layer2, network.layer3, network.layer4):
            # A residual sum requires the same ratios between channel scales throughout a stage.
            activations, block_peaks = x.activations, []
            for block in stage:
                activations = block(activations)
                block_peaks.append(_compute_channel_peaks(activations))
            stage_scales = _compute_scales(np.max(block_peaks, axis=0))
            # Late stages have rare outliers that the samples underestimate, and clipping them costs accuracy.
            headroom = _LATE_STAGE_HEADROOM if stage in (network.layer3, network.layer4) else 1
            for block, peaks in zip(stage, block_peaks, strict=True):
                block_scale = np.float32(headroom * (peaks / stage_scales).max() / 255)
                x = _add_residual_block(graph, x, block, stage_scales, block_scale)
        channels_last = graph.add_node("Transpose", x.name, perm=[0, 2, 3, 1])
        tokens = graph.add_node("Reshape", channels_last, [0, -1, len(x.scales)])
        tokens = graph.add_node("DequantizeLinear", tokens, _UNIT_SCALE, _UNSIGNED_ZERO)
        tokens = graph.add_node("Mul", tokens, x.scales)
        mean = graph.add_node("ReduceMean", tokens, axes=[1])
        pooled = _add_attention_pool(graph, network.attnpool, mean, tokens)
        return graph.add_node("Concat", pooled, graph.add_node("Flatten", mean), axis=1)


def _encode_images(network: Any, x: Tensor) -> Tensor:
    """Return the joint-space embedding, followed by the average-pooled feature maps."""
    import torch

    feature_maps = network.layer4(network.layer3(network.layer2(network.layer1(network.stem(x)))))
    # The library computes attention for all 50 queries and keeps the first. This computes only the first.
    pool = network.attnpool
    tokens = feature_maps.flatten(2).transpose(1, 2)
    tokens = torch.cat([tokens.mean(dim=1, keepdim=True), tokens], dim=1) + pool.positional_embedding
    query, key, value = (
        projected.unflatten(2, (pool.num_heads, -1)).transpose(1, 2)
        for projected in (pool.q_proj(tokens[:, :1]), pool.k_proj(tokens), pool.v_proj(tokens))
    )
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value)
    return torch.cat([pool.c_proj(attended.flatten(1)), feature_maps.mean(dim=(2, 3))], dim=1)


@dataclass
class _QuantizedTensor:
    """A uint8 tensor in the graph, its scale per channel, and its fp32 values on the calibration samples."""

    name: str
    scales: Array
    activations: Tensor


def _fuse_batch_norm(conv: Any, norm: Any) -> Any:
    from torch.nn.utils.fusion import fuse_conv_bn_eval

    return fuse_conv_bn_eval(conv, norm)


def _add_float_stem(graph: GraphBuilder, tower: ImageTower, samples: Pixels) -> _QuantizedTensor:
    """Quantising the first three convolutions costs more accuracy than quantising all the others."""
    import torch

    network = tower.network
    x = graph.add_normalized_input(tower.mean.numpy(), tower.std.numpy())
    stem_layers = (network.conv1, network.bn1), (network.conv2, network.bn2), (network.conv3, network.bn3)
    for conv, norm in stem_layers:
        fused = _fuse_batch_norm(conv, norm)
        weight, bias = fused.weight.numpy(), fused.bias.numpy()
        x = graph.add_node("Relu", graph.add_node("Conv", x, weight, bias, strides=conv.stride, pads=[1] * 4))
    x = graph.add_node("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    activations = network.stem(tower.normalize_pixels(torch.tensor(samples)))
    scales = _compute_scales(_compute_channel_peaks(activations))
    x = graph.add_node("Mul", x, 1 / scales[:, None, None])
    x = graph.add_node("QuantizeLinear", x, _UNIT_SCALE, _UNSIGNED_ZERO)
    return _QuantizedTensor(x, scales, activations)


def _compute_channel_peaks(activations: Tensor) -> Array:
    return activations.abs().amax(dim=(0, 2, 3)).numpy()


def _compute_scales(peaks: Array) -> Array:
    max_peak = max(peaks.max(), 1e-6)
    scales: Array = np.maximum(peaks / max_peak, 0.01) ** _EQUALIZATION_EXPONENT * max_peak * _HEADROOM / 255
    return scales


def _add_residual_block(
    graph: GraphBuilder, x: _QuantizedTensor, block: Any, stage_scales: Array, block_scale: np.float32
) -> _QuantizedTensor:
    """The output's scales are `stage_scales * block_scale`."""
    import torch

    output_scales = stage_scales * block_scale
    branch = _add_convolution(graph, x, _fuse_batch_norm(block.conv1, block.bn1))
    branch = _add_convolution(graph, branch, _fuse_batch_norm(block.conv2, block.bn2))
    if block.stride > 1:
        branch, x = _add_average_pool(graph, branch), _add_average_pool(graph, x)
    last_conv = _fuse_batch_norm(block.conv3, block.bn3)
    if block.downsample:
        # The sum of two convolutions is one convolution of the concatenated inputs, which is rounded once.
        shortcut = _fuse_batch_norm(*list(block.downsample)[-2:])
        last_conv.weight.data = torch.cat([last_conv.weight, shortcut.weight], dim=1)
        last_conv.bias.data += shortcut.bias
        concatenated = _QuantizedTensor(
            graph.add_node("Concat", branch.name, x.name, axis=1),
            np.concatenate([branch.scales, x.scales]),
            torch.cat([branch.activations, x.activations], 1),
        )
        return _add_convolution(graph, concatenated, last_conv, output_scales)
    # The ReLU zeroes the sum wherever the branch is below -x, so the output's range suffices for the branch.
    branch = _add_convolution(graph, branch, last_conv, output_scales * 2, _SIGNED_ZERO)
    name = graph.add_node(
        "QLinearAdd",
        *(branch.name, block_scale * 2, _SIGNED_ZERO),
        *(x.name, np.float32(x.scales[0] / stage_scales[0]), _UNSIGNED_ZERO),
        *(block_scale, _UNSIGNED_ZERO),
    )
    return _QuantizedTensor(name, output_scales, (branch.activations + x.activations).relu())


def _add_convolution(
    graph: GraphBuilder,
    x: _QuantizedTensor,
    conv: Any,
    scales: Array | None = None,
    zero_point: np.uint8 = _UNSIGNED_ZERO,
) -> _QuantizedTensor:
    """With a `zero_point` of 0, saturation to uint8 applies the ReLU. `scales` default to the calibrated."""
    activations = conv(x.activations) if zero_point else conv(x.activations).relu()
    scales = _compute_scales(_compute_channel_peaks(activations)) if scales is None else scales
    weights = conv.weight.numpy() * x.scales[:, None, None]
    quantized, weight_scales = graph.quantize_weights(weights, _sample_patches(x, conv))
    # Inputs are non-negative, so weight rounding shifts each output's mean. The bias corrects for that.
    errors = (weights - quantized * weight_scales[:, None, None, None]).sum(axis=(2, 3))
    bias = conv.bias.numpy() + errors @ (x.activations.mean(dim=(0, 2, 3)).numpy() / x.scales)
    # A dead channel has a scale so small that its int32 bias would overflow.
    min_scales = np.abs(bias) / 2**30
    quantized[weight_scales < min_scales] = 0
    weight_scales = np.maximum(weight_scales, min_scales)
    name = graph.add_node(
        "QLinearConv",
        *(x.name, _UNIT_SCALE, _UNSIGNED_ZERO),
        *(quantized, weight_scales / scales, np.int8(0)),
        *(_UNIT_SCALE, zero_point),
        np.rint(bias / weight_scales).astype(np.int32),
        pads=list(conv.padding) * 2,
    )
    return _QuantizedTensor(name, scales, activations)


def _sample_patches(x: _QuantizedTensor, conv: nn.Conv2d) -> Array:
    """Return a sample of the convolution's input patches, of shape (patch_count, weights_per_filter)."""
    size = conv.kernel_size[0]
    padding = [(0, 0)] * 2 + [(size // 2, size // 2)] * 2
    padded = np.pad(x.activations.numpy() / x.scales[:, None, None], padding)
    windows = sliding_window_view(padded, (size, size), axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)
    indices = np.random.default_rng(0).permutation(np.prod(windows.shape[:3]))[:_MAX_CALIBRATION_PATCHES]
    patches: Array = windows[np.unravel_index(indices, windows.shape[:3])].reshape(len(indices), -1)
    return patches


def _add_average_pool(graph: GraphBuilder, x: _QuantizedTensor) -> _QuantizedTensor:
    """2x2 average pooling as a depthwise convolution, which the runtime executes many times faster."""
    from torch.nn.functional import avg_pool2d

    channel_count = len(x.scales)
    name = graph.add_node(
        "QLinearConv",
        *(x.name, _UNIT_SCALE, _UNSIGNED_ZERO),
        *(np.ones((channel_count, 1, 2, 2), np.int8), np.float32(0.25), np.int8(0)),
        *(_UNIT_SCALE, _UNSIGNED_ZERO),
        strides=[2, 2],
        group=channel_count,
    )
    return _QuantizedTensor(name, x.scales, avg_pool2d(x.activations, 2))


def _add_attention_pool(graph: GraphBuilder, pool: Any, mean: str, tokens: str) -> str:
    positions = pool.positional_embedding.numpy()
    query = graph.add_linear(graph.add_node("Add", mean, positions[0]), pool.q_proj)
    tokens = graph.add_node("Add", graph.add_node("Concat", mean, tokens, axis=1), positions)
    key, value, value_bias = pool.k_proj.weight.numpy(), pool.v_proj.weight.numpy(), pool.v_proj.bias.numpy()
    attended = graph.add_single_query_attention(query, tokens, key, value, value_bias, pool.num_heads)
    return graph.add_linear(attended, pool.c_proj)
