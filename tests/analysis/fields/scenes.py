"""Generated frames with a known motion."""

import numpy as np

from solune.analysis.fields import measure, read_field


def render_speckle(transform=lambda points: points, size=96, noise_seed=0, pattern_seed=0, sigma=1.2, density=0.08):
    """Return float32 Gaussian spots at `transform` of their N×2 centers (x, y), with 1 gray level of noise."""
    centers = np.random.default_rng(pattern_seed).uniform(-size / 2, 1.5 * size, (int(4 * size**2 * density), 2))
    x_profile, y_profile = np.exp(-((np.arange(size) - transform(centers).T[..., None]) ** 2) / (2 * sigma**2))
    noise = np.random.default_rng([1, noise_seed]).normal(0, 1, (size, size))
    return (30 + 70 * y_profile.T @ x_profile + noise).astype(np.float32)


def render_translation(offsets, **options):
    """Return one frame of speckle for each offset to the right, with independent noise."""
    return [
        render_speckle(lambda points, offset=offset: points + np.array([offset, 0]), noise_seed=index, **options)
        for index, offset in enumerate(offsets)
    ]


def make_rotation_matrix(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def measure_arrays(frames, estimator, pair=-1, **options):
    """Return the `Measurement` and the arrays of one time, with the top row first."""
    result = measure(frames, "field.nc", weights=estimator, overwrite=True, **options)
    return result, {name: values[::-1] for name, values in read_field("field.nc", pair).arrays.items()}
