"""The RAFT family's encoders. Each returns its maps coarsest first."""

from torch import Tensor, nn

from solune.networks.layers import Conv, ConvNormActivation, Norm, build_stage
from solune.ops.concatenation import upsample_and_concatenate
from solune.ops.sampling import average_pool_2x

WIDTHS = {2: 64, 4: 96, 8: 128, 16: 160}  # of the trunk, at 1/2 to 1/16 of the frame's size
OUTPUT_WIDTH = 256  # in a context encoder, half of these initialize the hidden state
RECURRENT_WIDTH = 128


def _build_stem(width: int, norm: Norm) -> ConvNormActivation:
    """Return the first layer, from RGB to half the size."""
    return ConvNormActivation(3, width, kernel_size=7, stride=2, norm=norm, groups=8)


class Trunk(nn.Module):
    """A stem, and a stage at each resolution from 1/2 to 1/`coarsest`, all with the normalization `norm`."""

    def __init__(self, coarsest: int, norm: Norm) -> None:
        super().__init__()
        self.stem = _build_stem(WIDTHS[2], norm)
        self.stages = nn.ModuleList([build_stage(WIDTHS[2], WIDTHS[2], 1, norm)])
        self.stages.extend(
            build_stage(WIDTHS[size // 2], WIDTHS[size], 2, norm) for size in WIDTHS if 2 < size <= coarsest
        )

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Return the maps of `frames` from the coarsest to 1/4."""
        half_stage, quarter_stage, *coarser_stages = self.stages
        maps = [quarter_stage(half_stage(self.stem(frames)))]
        for layer in coarser_stages:
            maps.insert(0, layer(maps[0]))
        return maps


class SingleScaleEncoder(nn.Module):
    """256 channels at 1/8, with the normalization `norm`."""

    def __init__(self, norm: Norm) -> None:
        super().__init__()
        self.trunk = Trunk(8, norm)
        self.output = Conv(WIDTHS[8], OUTPUT_WIDTH, 1)

    def forward(self, frames: Tensor) -> list[Tensor]:
        return [self.output(self.trunk(frames)[0])]


class BranchingEncoder(nn.Module):
    """The trunk's maps at 1/16, 1/8 and 1/4, each through a 1×1 convolution."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = Trunk(16, "group")
        self.branches = nn.ModuleList(Conv(WIDTHS[size], WIDTHS[size], 1) for size in (16, 8, 4))

    def forward(self, frames: Tensor) -> list[Tensor]:
        return [branch(level) for branch, level in zip(self.branches, self.trunk(frames), strict=True)]


class UNetEncoder(nn.Module):
    """The trunk and a decoder: 256 channels at 1/16, and `widths` at 1/8 and 1/4."""

    def __init__(self, widths: tuple[int, int]) -> None:
        super().__init__()
        self.trunk = Trunk(16, "group")
        self.output = Conv(WIDTHS[16], OUTPUT_WIDTH, 1)
        eighth_stage = build_stage(OUTPUT_WIDTH + WIDTHS[8], widths[0], 1, "group")
        quarter_stage = build_stage(widths[0] + WIDTHS[4], widths[1], 1, "group")
        self.decoder = nn.ModuleList([eighth_stage, quarter_stage])

    def forward(self, frames: Tensor) -> list[Tensor]:
        coarsest, *skips = self.trunk(frames)
        maps = [self.output(coarsest)]
        for layer, skip in zip(self.decoder, skips, strict=True):
            maps.append(layer(upsample_and_concatenate(maps[-1], skip)))
        return maps


class RecurrentEncoder(nn.Module):
    """A U-Net that shares one encoder stage and one decoder stage between its levels.

    It returns 256 channels at 1/16, 1/8 and 1/4 and, if `finest`, 128 channels at 1/2.
    """

    def __init__(self, finest: bool) -> None:
        super().__init__()
        self.stem = _build_stem(RECURRENT_WIDTH, "group")
        self.down = build_stage(RECURRENT_WIDTH, RECURRENT_WIDTH, 1, "group")
        self.up = build_stage(OUTPUT_WIDTH + RECURRENT_WIDTH, RECURRENT_WIDTH, 1, "group")
        self.output = Conv(RECURRENT_WIDTH, OUTPUT_WIDTH, 1)
        self.finest_output = Conv(RECURRENT_WIDTH, RECURRENT_WIDTH, 1) if finest else None

    def forward(self, frames: Tensor) -> list[Tensor]:
        skips = [self.down(self.stem(frames))]
        for _size in (4, 8, 16):
            skips.append(average_pool_2x(self.down(skips[-1])))
        maps = [self.output(skips.pop())]
        for output in (self.output, self.output, self.finest_output):  # at 1/8, 1/4 and 1/2
            if output is not None:
                maps.append(output(self.up(upsample_and_concatenate(maps[-1], skips.pop()))))
        return maps
