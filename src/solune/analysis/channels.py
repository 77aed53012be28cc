"""Grouping of the sequences that are channels of one stack."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from solune.errors import SoluneError
from solune.footage import Footage, FrameSequence
from solune.footage.grouping import group_by
from solune.formats.tiff import Stack

_CHANNEL_SUFFIX = re.compile(r"_c\d+")


@dataclass(frozen=True)
class ChannelGroup:
    """The channels of one scene, in order. Footage without channels has one."""

    sequences: list[FrameSequence]

    def select_channel(self, channel: int) -> FrameSequence:
        """Return the sequence of one channel.

        Args:
            channel: The channel index, from 0.

        Raises:
            SoluneError: `channel` is out of range.
        """
        if not 0 <= channel < len(self.sequences):
            raise SoluneError(
                f"--channel {channel}: counted from 0, the last channel of {self.sequences[0].get_path(0)} is "
                f"{len(self.sequences) - 1} (red, green and blue are one channel together)"
            )
        return self.sequences[channel]


def group_channels(footage: Footage) -> list[ChannelGroup]:
    """Group the sequences that differ only in the channel of their TIFF stack.

    Args:
        footage: The opened footage.
    """
    return [ChannelGroup(sequences) for sequences in group_by(footage.sequences, get_scene_key)]


def get_scene_key(sequence: FrameSequence) -> Hashable:
    """Return a key that `sequence` shares with the other channels of its TIFF stack."""
    source = sequence.source
    if isinstance(source, Stack):
        return source.path, _CHANNEL_SUFFIX.sub("", source.label), sequence.indices
    return id(sequence)
