"""Point tracking on arrays of frames.

`tracks` runs a `tracker.PointTracker` over a sequence in both directions. For each frame, the tracker predicts the
positions (`motion`), picks earlier frames to match from (`keyframes`), and keeps the matches of least variance. Few
points are matched in small windows (`window_matcher`), and many with dense flow (`dense_matcher`).
"""
