"""Tracking of points and regions through a user's footage. The tracker itself is in `solune.tracking`."""

from solune.analysis.tracks.job import write_tracks
from solune.analysis.tracks.streaming import follow, follow_region
from solune.tracking.queries import grid_points
from solune.tracking.tracks import TrackedFrame, Tracks

__all__ = ["TrackedFrame", "Tracks", "follow", "follow_region", "grid_points", "write_tracks"]
