"""The planes of a stack that move together: its channels and depths."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace

from solune.analysis.channels import group_channels
from solune.footage import Footage, FrameSequence
from solune.formats.tiff import Stack

_AXIS_INDEX_PATTERN = re.compile(r"_([tzc])(\d+)")  # in a stack's label
_NON_RGB_SAMPLE_COUNTS = (2, 4)  # per pixel; reading these as one color image would drop a sample


@dataclass(frozen=True)
class StackPlanes:
    """The sequences that one registration resamples."""

    guide: FrameSequence  # the plane on which the motion is estimated
    sequences: list[FrameSequence]  # all planes, in the order of `axes`
    axes: dict[str, int]  # the output's shape, such as {"T": 40, "Z": 5, "C": 2}


def get_stack_key(sequence: FrameSequence) -> Hashable:
    """Return a key that `sequence` shares with the other planes of its stack, and with nothing else."""
    source = sequence.source
    if isinstance(source, Stack):
        return source.path, _AXIS_INDEX_PATTERN.sub("", source.label), sequence.indices
    return id(sequence)


def find_planes(footage: Footage, channel: int) -> StackPlanes:
    """Order the planes of a stack, and choose the one on which the motion is estimated.

    Args:
        footage: One sequence, or several with the same `get_stack_key`.
        channel: The channel of the guide plane, which is taken at the middle depth.
    """
    depths = group_channels(footage)
    guide = depths[len(depths) // 2].select_channel(channel)
    frame_axis = "Z" if isinstance(guide.source, Stack) and guide.source.is_depth else "T"
    axes = {frame_axis: len(guide)}
    if len(footage.sequences) == 1:
        samples = _split_samples(guide)
        return StackPlanes(guide, samples, axes | {"C": len(samples)} if len(samples) > 1 else axes)
    sequences = sorted(footage.sequences, key=lambda sequence: list(_parse_axis_indices(sequence).values()))
    axes |= {axis: last_index + 1 for axis, last_index in _parse_axis_indices(sequences[-1]).items()}
    return StackPlanes(guide, sequences, axes)


def _parse_axis_indices(sequence: FrameSequence) -> dict[str, int]:
    """Return the index of the plane `sequence` on each other axis of its stack, in the order T, Z, C."""
    assert isinstance(sequence.source, Stack)
    indices = dict(_AXIS_INDEX_PATTERN.findall(sequence.source.label))
    return {axis.upper(): int(indices[axis]) for axis in "tzc" if axis in indices}


def _split_samples(sequence: FrameSequence) -> list[FrameSequence]:
    """Return one sequence for each sample of a TIFF's pixels, or `sequence` alone if they are grayscale or RGB."""
    stack = sequence.source
    if not isinstance(stack, Stack):
        return [sequence]
    first_frame = stack.frames[0]
    axis = first_frame.axes.find("S")
    if axis < 0 or first_frame.position[axis] is not None or first_frame.shape[axis] not in _NON_RGB_SAMPLE_COUNTS:
        return [sequence]

    def select_sample(sample_index: int) -> FrameSequence:
        frames = []
        for frame in stack.frames:
            position = list(frame.position)
            position[frame.axes.index("S")] = sample_index
            frames.append(frame._replace(position=tuple(position)))
        return FrameSequence(replace(stack, frames=frames), sequence.indices)

    return [select_sample(sample_index) for sample_index in range(first_frame.shape[axis])]
