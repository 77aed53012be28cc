"""The parts of a pyramid network: the feature pyramid, one level's flow decoder, and the refiner."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from solune.ops.correlation import correlate
from solune.ops.sampling import make_pixel_grid

RADIUS = 4  # of the cost volume, in pixels of its level
COST_CHANNELS = (2 * RADIUS + 1) ** 2
FLOW_CHANNELS = 2
CONTEXT_CHANNELS = 32
DECODER_WIDTHS = (128, 128, 96, 64, CONTEXT_CHANNELS)
REFINER_WIDTHS, REFINER_DILATIONS = (128, 128, 128, 96, 64, 32), (1, 2, 4, 8, 16, 1)


def compute_cost_volume(first: Tensor, warped: Tensor) -> Tensor:
    """Return the dot products, B×81×H×W, of `first` with `warped` at offsets of up to 4 pixels (zero outside).

    >>> compute_cost_volume(torch.ones(1, 3, 2, 2), torch.ones(1, 3, 2, 2))[0, :, 0, 0].sum()  # 4 neighbors, 3 channels
    tensor(12.)
    """
    batch, _, height, width = first.shape
    return correlate(first, warped, make_pixel_grid(first).expand(batch, 1, 2, height, width), RADIUS)


class StridedConv(nn.Conv2d):
    """A 3×3 convolution with stride 2. With `pad_at_end` an even side is padded at its end only, as in TensorFlow.

    >>> StridedConv(3, 8, pad_at_end=True)(torch.rand(1, 3, 5, 6)).shape
    torch.Size([1, 8, 3, 3])
    """

    def __init__(self, input_channels: int, output_channels: int, pad_at_end: bool) -> None:
        super().__init__(input_channels, output_channels, 3, stride=2, padding=0 if pad_at_end else 1)
        self.pad_at_end = pad_at_end

    def forward(self, image: Tensor) -> Tensor:
        if self.pad_at_end:
            height, width = image.shape[2:]
            image = F.pad(image, (width % 2, 1, height % 2, 1))
        return super().forward(image)


def build_pyramid_level(input_channels: int, width: int, depth: int, slope: float, pad_at_end: bool) -> nn.Sequential:
    """Return one level of the feature pyramid, whose first convolution has stride 2.

    Args:
        input_channels: The channel count of the input.
        width: The channel count of the level.
        depth: The number of convolutions.
        slope: The negative slope of the leaky ReLUs.
        pad_at_end: See `StridedConv`.
    """
    layers: list[nn.Module] = [StridedConv(input_channels, width, pad_at_end), nn.LeakyReLU(slope)]
    for _ in range(depth - 1):
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(slope)]
    return nn.Sequential(*layers)


class Decoder(nn.Module):
    """Computes one level's context and flow from its costs and features.

    Args:
        input_channels: The total channel count of the inputs.
        slope: The negative slope of the leaky ReLUs.
        dense: Whether each layer reads the outputs of all previous layers.
    """

    def __init__(self, input_channels: int, slope: float, dense: bool) -> None:
        super().__init__()
        self.slope, self.dense = slope, dense
        previous_widths = (input_channels, *DECODER_WIDTHS[:-1])
        input_widths = accumulate(previous_widths) if dense else previous_widths
        sizes = zip(input_widths, DECODER_WIDTHS, strict=True)
        self.layers = nn.ModuleList(nn.Conv2d(input_width, width, 3, padding=1) for input_width, width in sizes)
        self.head = nn.Conv2d(CONTEXT_CHANNELS, FLOW_CHANNELS, 3, padding=1)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            output = F.leaky_relu(layer(torch.cat(list(inputs), dim=1)), self.slope)
            inputs = [*inputs, output] if self.dense else [output]
        return output, self.head(output).float()


class Refiner(nn.Module):
    """Dilated convolutions from the finest level's context and flow to a correction of that flow."""

    def __init__(self, slope: float) -> None:
        super().__init__()
        sizes = pairwise((CONTEXT_CHANNELS + FLOW_CHANNELS, *REFINER_WIDTHS))
        layers: list[nn.Module] = []
        for (inputs, outputs), dilation in zip(sizes, REFINER_DILATIONS, strict=True):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation), nn.LeakyReLU(slope)]
        self.layers = nn.Sequential(*layers)
        self.head = nn.Conv2d(REFINER_WIDTHS[-1], FLOW_CHANNELS, 3, padding=1)

    def forward(self, context: Tensor, flow: Tensor) -> Tensor:
        return self.head(self.layers(torch.cat([context, flow], dim=1))).float()
