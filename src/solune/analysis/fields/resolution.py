"""The spatial resolution of a field: the wavelength at which half of a sine wave's amplitude is measured."""

import math

# In px, at every pixel. `python -m benchmarks.piv` measures them on generated particle images.
_DENSE_RESOLUTIONS = {"network": 14.0, "polish": 9.0, "subsets": 45.0}
_BOX_RESOLUTION = 1.66  # of the mean over a box, in multiples of its side


def estimate_resolution(grid_spacing: int, polish: bool, uses_subsets: bool, scale: float) -> float:
    """Return the resolution in px, for well-seeded images with little noise. It is at least two cells.

    Args:
        grid_spacing: In px.
        polish: Whether the flow is refined at full size.
        uses_subsets: Whether that refinement is `fit_subsets`.
        scale: The factor by which the frames are resized for the network.
    """
    dense = (
        _DENSE_RESOLUTIONS["subsets" if uses_subsets else "polish"] if polish else _DENSE_RESOLUTIONS["network"] / scale
    )
    return round(max(math.hypot(dense, _BOX_RESOLUTION * grid_spacing), 2 * grid_spacing))
