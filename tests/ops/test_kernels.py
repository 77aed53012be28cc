"""Every CPU kernel against its operation's PyTorch definition, in values and gradients."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from solune.ops.activations import normalize_channels, relu, tanh
from solune.ops.alignment import align_patches
from solune.ops.candidates import ALTERNATIVE_COUNT, OUTPUT_CHANNELS, apply_flow_update, compute_candidate_features
from solune.ops.census import compute_census_distance
from solune.ops.concatenation import concatenate_channels, upsample_and_concatenate
from solune.ops.contrast import normalize_contrast, pack_encoder_input
from solune.ops.conversion import convert_frames, convert_to_grayscale
from solune.ops.convolution import PackedConvolution
from solune.ops.correlation import correlate
from solune.ops.cpu import launch
from solune.ops.dispatch import plain_definitions, select_backend
from solune.ops.filters import compute_image_gradient, compute_window_mean, smooth_within_edges, upsample_lanczos
from solune.ops.gates import apply_reset_gate, apply_update_gate
from solune.ops.guided import compute_guided_sum
from solune.ops.moments import COMPARISON_COUNT, compute_match_moments, compute_window_features
from solune.ops.normalization import normalize, normalize_frozen
from solune.ops.pooling import box_blur, compute_block_means
from solune.ops.resampling import resample
from solune.ops.sampling import compute_target_points, downsample_2x, resize, to_grayscale, upsample_bicubic_2x
from solune.ops.search import search_best_match
from solune.ops.smoothness import compute_smoothness_penalty
from solune.ops.splatting import compute_range_map
from solune.ops.symmetric import add_symmetric_product
from solune.ops.upsampling import convex_upsample

RELU_MARGIN = 1e-3

seeds, batches, sides = st.integers(0, 1000), st.integers(1, 3), st.integers(1, 21)


def make_noise(*shape):
    return torch.randn(shape).requires_grad_()


def is_differentiable(unrectified):
    """Return where `unrectified` is far enough from 0 that ReLU's gradient does not depend on rounding."""
    return unrectified.abs() > RELU_MARGIN


def compute_values_and_gradients(operation, inputs, smooth=True):
    """Return the output of `operation`, and the gradients of `inputs` through the elements where `smooth` is true."""
    out = operation(*inputs)
    if not out.requires_grad:
        return [out]
    # With an input's seed, the direction would be that input, along which a norm's gradient is only rounding.
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1001)).to(out.device)
    return [out, *torch.autograd.grad(out, inputs, direction * smooth)]


def assert_matches_definition(operation, *inputs, tolerance=2e-5, floor=1e-2, smooth=True):
    with mock.patch.object(launch, "_get_dtype_and_shape", wraps=launch._get_dtype_and_shape) as passed_to_kernel:
        actual_results = compute_values_and_gradients(operation, inputs, smooth)
        assert passed_to_kernel.called
        passed_to_kernel.reset_mock()
        with plain_definitions():
            expected_results = compute_values_and_gradients(operation, inputs, smooth)
        assert not passed_to_kernel.called
    for actual, expected in zip(actual_results, expected_results, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * (floor + expected.abs().max().item()))


@pytest.mark.parametrize("kernel", [(3, 3), (1, 5), (5, 1)])
@given(seeds, batches, sides, sides, st.sampled_from([2, 16, 37]), st.sampled_from([2, 32, 35]), st.booleans())
@example(
    seed=3, batch=3, height=10, width=10, inputs=37, outputs=35, relu=True
)  # one output is at ReLU's discontinuity
def test_convolution(kernel, seed, batch, height, width, inputs, outputs, relu):
    torch.manual_seed(seed)
    image, weight, bias = (
        make_noise(batch, inputs, height, width),
        make_noise(outputs, inputs, *kernel),
        make_noise(outputs),
    )
    add = make_noise(batch, outputs, height, width)
    smooth = is_differentiable(F.conv2d(image, weight, bias, padding="same") + add) if relu else True

    def operation(image, weight, bias, add):
        return PackedConvolution(weight, bias)(image, add=add, relu=relu)

    assert_matches_definition(operation, image, weight, bias, add, smooth=smooth)


def test_convolution_over_many_blocks_of_tiles():
    torch.manual_seed(0)
    assert_matches_definition(
        lambda image, weight: PackedConvolution(weight)(image), make_noise(2, 16, 70, 90), make_noise(16, 16, 3, 3)
    )


@given(seeds, batches, sides, sides, st.sampled_from([5, 32, 96]), st.integers(0, 4), st.integers(1, 3))
def test_correlation(seed, batch, height, width, channels, radius, count):
    torch.manual_seed(seed)
    points = 6 * torch.randn(batch, count, 2, height, width) + 3
    first, second = make_noise(batch, channels, height, width), make_noise(batch, channels, height // 2 + 1, width + 3)
    assert_matches_definition(lambda first, second: correlate(first, second, points, radius), first, second)


@given(seeds, batches, sides, sides, st.sampled_from(["constant", "replicate"]), st.sampled_from([1, 30]))
def test_convex_upsampling(seed, batch, height, width, padding_mode, sharpness):
    torch.manual_seed(seed)
    flow, mask = make_noise(batch, 2, height, width), sharpness * make_noise(batch, 36, height, width)
    assert_matches_definition(lambda flow, mask: convex_upsample(flow, mask, padding_mode), flow, mask, tolerance=1e-3)


@given(seeds, batches, st.integers(7, 45), st.integers(7, 45), st.sampled_from([1, 50]))
def test_census(seed, batch, height, width, contrast):
    torch.manual_seed(seed)
    first, second = contrast * torch.rand(batch, 1, height, width), make_noise(batch, 1, height, width)
    assert_matches_definition(lambda second: compute_census_distance(first, first + second), second, tolerance=1e-4)


@given(seeds, batches, st.integers(3, 21), st.integers(3, 21), st.sampled_from([1, 2]))
def test_smoothness_penalty(seed, batch, height, width, order):
    torch.manual_seed(seed)
    weights_x, weights_y = torch.rand(batch, 1, height, width - order), torch.rand(batch, 1, height - order, width)
    assert_matches_definition(
        lambda flow: compute_smoothness_penalty(flow, weights_x, weights_y, order),
        make_noise(batch, 2, height, width),
        tolerance=1e-4,
    )


@given(seeds, batches, sides, sides)
def test_range_map(seed, batch, height, width):
    torch.manual_seed(seed)
    assert_matches_definition(compute_range_map, compute_target_points(3 * torch.randn(batch, 2, height, width)))


@given(seeds, batches, sides, sides)
def test_alignment(seed, batch, height, width):
    torch.manual_seed(seed)
    first, second = torch.randn(2, batch, 1, 4 * height, 4 * width)
    assert_matches_definition(align_patches, first, second, 2 * torch.randn(batch, 2, height, width), tolerance=1e-4)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30, 3e9])
def test_non_finite_or_huge_flow_stays_in_bounds(value):
    features, flow = make_noise(1, 16, 4, 4), torch.full((1, 2, 4, 4), value)
    window = correlate(features, features, flow[:, None], 2)
    window.sum().backward()
    assert not window.nan_to_num().any() and not features.grad.any() and not compute_range_map(flow).any()
    assert align_patches(torch.ones(1, 1, 16, 16), torch.ones(1, 1, 16, 16), flow).nan_to_num().abs().max() == 0


def test_nan_propagates_through_the_fused_relu():
    image = torch.full((1, 16, 4, 4), float("nan"))
    assert PackedConvolution(torch.ones(16, 16, 3, 3))(image, relu=True).isnan().all()


@pytest.mark.parametrize("kernel", [(3, 3), (1, 5)])
def test_convolution_on_bf16_maps(kernel, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)  # With AMX, bf16 is left to PyTorch.
    torch.manual_seed(0)

    def convolve(image, weight, bias, add):
        with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
            return PackedConvolution(weight, bias)(image, add=add)

    inputs = make_noise(2, 100, 45, 47), make_noise(32, 100, *kernel), make_noise(32), make_noise(2, 32, 45, 47)
    assert_matches_definition(convolve, *inputs, tolerance=2e-2)
    assert convolve(inputs[0] * torch.nan, *inputs[1:]).isnan().all()


@pytest.mark.parametrize(("side", "stride", "block_size"), [(1, 1, 1), (1, 1, 2), (1, 2, 1), (3, 1, 1), (7, 2, 1)])
@given(seeds, batches, st.integers(1, 5), st.integers(1, 5), st.booleans(), st.booleans())
@torch.no_grad()
def test_direct_convolution_in_bf16(side, stride, block_size, seed, batch, height, width, relu, residual):
    torch.manual_seed(seed)
    layer = PackedConvolution(make_noise(20, 35 * block_size**2, side, side), make_noise(20), stride, block_size)
    image = make_noise(batch, 35, 2 * height, 2 * width)
    add = torch.randn_like(layer(image)) if residual else None
    expected = layer(image, add=add, relu=relu)
    with torch.autocast("cpu", torch.bfloat16):
        actual = layer(image, add=add, relu=relu)
    assert actual.dtype == torch.bfloat16
    torch.testing.assert_close(actual.float(), expected, rtol=0, atol=0.02 * layer(image).abs().max().item())


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("side", [1, 3])
@torch.no_grad()
def test_nan_propagates_through_each_convolution(precision, side):
    layer, image = (
        PackedConvolution(torch.ones(16, 16, side, side), torch.zeros(16)),
        torch.full((1, 16, 6, 6), torch.nan),
    )
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
        assert layer(image, relu=True).isnan().all() and layer(image, add=image, relu=True).isnan().all()


@given(seeds, batches, sides, st.integers(2, 21), st.integers(1, 4))
def test_guided_sum(seed, batch, height, width, level):
    torch.manual_seed(seed)
    guide = torch.randint(2, (batch, 3, height, width)) / 4
    assert_matches_definition(
        lambda values: compute_guided_sum(values, guide, level, 0.3), make_noise(batch, 5, height, width)
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
@given(seeds, batches, sides, st.integers(2, 21), st.sampled_from([4, 32]), st.booleans(), st.booleans())
@example(
    seed=3, batch=1, height=1, width=2, groups=32, relu=True, residual=False
)  # one output is at ReLU's discontinuity
def test_normalization(dtype, tolerance, seed, batch, height, width, groups, relu, residual):
    torch.manual_seed(seed)
    image, shortcut = ((make_noise(batch, 32, height + 3, width) + mean).to(dtype).float() for mean in (5, 0))
    affine = [make_noise(32), make_noise(32)] if groups == 4 else []

    def operation(image, *others):
        weight, bias = others[:2] if affine else (None, None)
        # The definition runs in fp32 on the same values.
        compute_dtype = dtype if select_backend(image) == "numba" else torch.float32
        return normalize(
            image.to(compute_dtype), groups, weight, bias, relu, others[-1].to(compute_dtype) if residual else None
        ).float()

    normalized = F.group_norm(image, groups, *affine)
    smooth = True
    if relu:
        smooth &= is_differentiable(normalized)
        normalized = normalized.relu()
    if residual:
        smooth &= is_differentiable(normalized + shortcut)
    inputs = [image, *affine, *[shortcut] * residual]
    assert_matches_definition(operation, *inputs, tolerance=tolerance, smooth=smooth)


@given(seeds, batches, sides, st.integers(6, 21), st.sampled_from([3, 98]), st.integers(16, 99), st.integers(1, 2))
@torch.no_grad()
def test_pointwise_convolution(seed, batch, height, width, inputs, outputs, block_size):
    torch.manual_seed(seed)
    layer = PackedConvolution(
        make_noise(outputs, inputs * block_size**2, 1, 1), make_noise(outputs), block_size=block_size
    )
    add = make_noise(batch, outputs, height, width) if seed % 2 else None
    image = make_noise(batch, inputs, block_size * height, block_size * width)
    assert_matches_definition(lambda image: layer(image, add=add, relu=seed % 3 > 0), image)


@torch.no_grad()
def test_pointwise_convolution_with_less_than_a_vector_of_outputs():
    weight, bias, image = make_noise(5, 16, 1, 1), make_noise(5), make_noise(2, 16, 8, 8)
    torch.testing.assert_close(PackedConvolution(weight, bias)(image), F.conv2d(image, weight, bias))


@given(seeds, batches, sides, sides, st.integers(1, 3))
def test_pooling(seed, batch, height, width, channels):
    torch.manual_seed(seed)
    assert_matches_definition(box_blur, torch.randn(batch, channels, height, width))
    assert_matches_definition(
        lambda image: compute_block_means(image, 3), torch.randn(batch, channels, 2 * height, 2 * width)
    )


@given(seeds, batches, sides, sides, st.integers(0, 3), st.integers(0, 3))
def test_downsampling(seed, batch, height, width, rows, columns):
    torch.manual_seed(seed)
    padding = (2 * rows + height % 2, 2 * columns + width % 2)
    assert_matches_definition(lambda image: downsample_2x(image, padding), torch.randn(batch, 3, height, width))


@pytest.mark.parametrize("operation", [apply_reset_gate, apply_update_gate])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 0.02)])
@given(seeds, batches, sides, sides, st.sampled_from([1, 50]))
@torch.no_grad()
def test_gates(operation, dtype, tolerance, seed, batch, height, width, scale):
    torch.manual_seed(seed)
    hidden, gate, other = torch.randn(3, batch, 32, height, width, dtype=dtype)
    assert_matches_definition(operation, hidden.tanh(), scale * gate, scale * other, tolerance=tolerance)
    assert operation(hidden, gate * torch.nan, other)[:, :32].isnan().all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.bfloat16, 0.02)])
@given(seeds, batches, sides, sides)
@torch.no_grad()
def test_upsample_and_concatenate(dtype, tolerance, seed, batch, height, width):
    torch.manual_seed(seed)
    coarse, skip = make_noise(batch, 32, height, width), make_noise(batch, 16, 2 * height, 2 * width)
    assert_matches_definition(upsample_and_concatenate, coarse.to(dtype), skip.to(dtype), tolerance=tolerance)


@pytest.mark.parametrize("size", [(3, 5), (150, 200)])
@torch.no_grad()
def test_concatenation(size):
    first, second = make_noise(2, 30, *size), make_noise(2, 2, *size)
    assert torch.equal(concatenate_channels(first, second), torch.cat([first, second], dim=1))


@pytest.mark.parametrize("side", [1, 3])
@torch.no_grad()
def test_unexpected_shapes_use_the_definition(side):
    layer, image = PackedConvolution(make_noise(16, 16, side, side), make_noise(16)), make_noise(2, 16, 8, 8)
    add = make_noise(1, 16, 1, 1)
    torch.testing.assert_close(layer(image, add=add), layer(image) + add, rtol=0, atol=1e-3)
    with pytest.raises(RuntimeError, match="channels"):
        layer(image[:, :15])


@given(seeds, batches, sides, sides, st.booleans(), st.booleans())
@torch.no_grad()
def test_frozen_normalization(seed, batch, height, width, relu, residual):
    torch.manual_seed(seed)
    image, shortcut = make_noise(2, batch, 32, height, width)
    mean, scale, weight, bias = make_noise(4, 32)
    stored = mean, scale.exp(), weight, bias
    assert_matches_definition(
        lambda image: normalize_frozen(image, *stored, relu, shortcut if residual else None), image
    )


def test_tanh():
    values = torch.cat([torch.linspace(-12, 12, 4000), torch.logspace(-30, 30, 93)])
    image = torch.cat([values, torch.tensor([torch.inf, -torch.inf, 0])]).view(2, 32, 8, 8)
    assert_matches_definition(tanh, image.requires_grad_(), tolerance=2e-6)
    assert_matches_definition(tanh, image.bfloat16(), tolerance=1e-2)
    assert tanh(image * torch.nan).isnan().all()


@given(seeds, batches, sides, st.integers(4, 21))
@torch.no_grad()
def test_local_contrast(seed, batch, rows, columns):
    torch.manual_seed(seed)
    assert_matches_definition(normalize_contrast, torch.rand(batch, 1, 4 * rows, 4 * columns) - 0.25)


@given(seeds, batches, sides, sides)
@torch.no_grad()
def test_encoder_input(seed, batch, height, width):
    torch.manual_seed(seed)
    assert_matches_definition(
        pack_encoder_input, *(make_noise(batch, count, 2 * height, 2 * width) for count in (3, 1))
    )


@given(seeds, batches, sides, sides, st.sampled_from([0.3, 3, 30]))
def test_candidate_features_and_flow_update(seed, batch, height, width, scale):
    torch.manual_seed(seed)
    first, second, head_output, gains, alignment, flow, search_flow = (
        make_noise(batch, count, height, width) for count in (32, 32, OUTPUT_CHANNELS, ALTERNATIVE_COUNT, 6, 2, 2)
    )
    flow, search_flow = scale * flow, scale * search_flow
    features = F.normalize(first), F.normalize(second)
    assert_matches_definition(
        lambda *both: torch.cat(compute_candidate_features(*both, flow, search_flow, alignment), 1), *features
    )
    # A saturated softmax has a gradient of about 0, which is then only the rounding of the vectors.
    assert_matches_definition(
        lambda *inputs: apply_flow_update(*inputs, alignment),
        scale * head_output,
        gains,
        flow,
        search_flow,
        floor=scale,
    )


def test_candidate_features_in_bf16():
    torch.manual_seed(0)
    first, second, alignment, flow = (make_noise(2, count, 9, 11) for count in (32, 32, 6, 2))

    def compute_features(first, second):
        return compute_candidate_features(
            F.normalize(first), F.normalize(second), flow, 2 * flow, alignment, torch.bfloat16
        )[0]

    assert_matches_definition(compute_features, first, second, tolerance=2e-2)


@given(seeds, batches, sides, sides, st.sampled_from([0, 1e-2, 1]))
def test_search(seed, batch, height, width, contrast):
    torch.manual_seed(seed)
    first, second = contrast * torch.randn(2, batch, 16, height, width)
    assert_matches_definition(search_best_match, first, second, 3 * torch.randn(batch, 2, height, width))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30, 3e9])
@torch.no_grad()
def test_non_finite_or_huge_flow_has_zero_gains(value):
    features, flow = make_noise(1, 32, 4, 4), torch.full((1, 2, 4, 4), value)
    _, gains = compute_candidate_features(features, features, flow, flow, torch.zeros(1, 6, 4, 4))
    assert not gains.nan_to_num().any()
    torch.testing.assert_close(search_best_match(features, features, flow), flow, equal_nan=True)


@pytest.mark.parametrize("channel", range(OUTPUT_CHANNELS))
@torch.no_grad()
def test_nan_in_the_head_output_propagates_to_the_flow(channel):
    head_output, gains, flow, alignment = (
        torch.zeros(1, count, 1, 1) for count in (OUTPUT_CHANNELS, ALTERNATIVE_COUNT, 2, 6)
    )
    head_output[:, channel] = torch.nan
    assert apply_flow_update(head_output, gains, flow, flow, alignment).isnan().any()


def test_torch_compile_keeps_the_kernels():
    operators = set()

    def record_operators(graph, _):
        operators.update(str(node.target) for part in graph.modules() for node in part.graph.nodes)
        return graph

    def operation(image, weight):
        return compute_range_map(image[:, :2]) * PackedConvolution(weight)(image, relu=True)

    inputs = make_noise(1, 16, 5, 6), make_noise(16, 16, 3, 3)
    compiled = torch.compile(operation, backend=record_operators, fullgraph=True)
    torch.testing.assert_close(
        compute_values_and_gradients(compiled, inputs), compute_values_and_gradients(operation, inputs)
    )
    assert {"solune.winograd_convolve.default", "solune.splatting_splat_ones.default"} <= operators


@given(seeds, batches, sides, sides, st.integers(1, 4))
def test_window_means(seed, batch, height, width, level):
    torch.manual_seed(seed)
    with torch.no_grad():
        assert_matches_definition(lambda image: compute_window_mean(image, level), torch.randn(batch, 3, height, width))
    flow = 0.2 * torch.randn(batch, 2, height, width)
    assert_matches_definition(lambda flow: smooth_within_edges(flow, level, 0.6), flow, tolerance=1e-4)


@given(seeds, batches, sides, sides)
def test_separable_filters_and_symmetric_product(seed, batch, height, width):
    torch.manual_seed(seed)
    offset, matrix, vector = torch.randn(batch, 7, height, width).split([2, 3, 2], dim=1)
    with torch.no_grad():
        assert_matches_definition(lambda image: upsample_lanczos(image, 2), matrix)
        assert_matches_definition(lambda image: torch.cat(compute_image_gradient(image)), matrix)
        assert_matches_definition(lambda *inputs: add_symmetric_product(*inputs, gain=-0.5), offset, matrix, vector)


@given(seeds, batches, sides, sides, st.integers(1, 3), st.sampled_from([0.0, 3.0, 1e12]))
def test_resample(seed, batch, height, width, scale_factor, length):
    torch.manual_seed(seed)
    image = torch.randn(batch, 3, scale_factor * height, scale_factor * width)
    flow = length * torch.randn(batch, 2, height, width)
    assert_matches_definition(lambda *inputs: resample(*inputs, scale_factor), image, flow, tolerance=1e-4)


def test_resample_reads_within_the_image_for_any_flow():
    flow = torch.tensor([torch.nan, torch.inf, -torch.inf]).expand(1, 2, 1, 3)
    assert resample(torch.tensor([1.0, 2.0, 3.0]).view(1, 1, 1, 3), flow).flatten().tolist() == [1, 3, 1]


@given(seeds, batches, sides, sides, st.integers(1, 50), st.integers(1, 50))
def test_resize(seed, batch, height, width, new_height, new_width):
    torch.manual_seed(seed)
    assert_matches_definition(upsample_bicubic_2x, torch.randn(batch, 3, height, width))
    assert_matches_definition(
        lambda image: resize(image, (new_height, new_width)), torch.randn(batch, 2, height, width)
    )


@given(seeds, batches, sides, sides, st.sampled_from([1, 3]), st.tuples(*[st.integers(0, 20)] * 4))
def test_frame_conversion(seed, batch, height, width, channels, padding):
    torch.manual_seed(seed)
    frames = torch.randint(256, (batch, channels, height, width), dtype=torch.uint8)
    assert_matches_definition(lambda frames: convert_frames(frames, padding), frames, tolerance=0)
    assert_matches_definition(lambda frames: convert_to_grayscale(frames, padding), frames)
    assert_matches_definition(to_grayscale, torch.rand(batch, 3, height, width))


@given(seeds, batches, sides, sides, st.sampled_from([16, 32]))
@torch.no_grad()
def test_relu_and_channel_normalization(seed, batch, height, width, channels):
    torch.manual_seed(seed)
    image = torch.randn(batch, channels, height, width)
    assert_matches_definition(relu, image, tolerance=0)
    assert_matches_definition(lambda image: normalize_channels(image, 0.1), image)


def test_alignment_with_a_larger_second_frame():
    first, second = torch.randn(2, 1, 8, 12), torch.randn(2, 1, 40, 28)
    assert_matches_definition(align_patches, first, second, 5 + 2 * torch.randn(2, 2, 2, 3), tolerance=1e-4)


@given(seeds, batches, sides, sides, st.sampled_from([1, 2, 4]))
def test_match_moments(seed, batch, rows, columns, cell_size):
    torch.manual_seed(seed)
    first, candidates = torch.randn(batch, 3, cell_size * rows, cell_size * columns).split([1, 2], dim=1)
    assert_matches_definition(lambda *images: compute_match_moments(*images, cell_size), first, candidates)


@given(seeds, batches, sides, sides, st.sampled_from([0, 1e-4, 1]))
def test_window_features(seed, batch, height, width, contrast):
    torch.manual_seed(seed)
    images = contrast * torch.randn(batch, 1 + COMPARISON_COUNT, 4 * height, 4 * width)
    moments = compute_match_moments(images[:, :1], images[:, 1:], 4)
    statistics = torch.cat([moments, 5 * torch.randn(batch, 3, height, width)], dim=1)
    frame_residual = contrast**2 * (1 + torch.rand(batch, COMPARISON_COUNT, 1, 1))
    assert_matches_definition(compute_window_features, statistics, frame_residual, tolerance=2e-4)
