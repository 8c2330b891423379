"""Plots a map: a slice through its middle, and its profile along one axis."""

from typing import IO

import numpy as np
from matplotlib.figure import Figure

from ewaldine.cli._maps import Map


def _get_axis_name(direction: np.ndarray, default: str) -> str:
    return "xyz"[direction.argmax()] if direction.max() > 0.9999 else default


def plot_map(stream: IO[bytes], image_format: str, grid: Map, axis: int) -> None:
    """The profile is the mean over the planes that the other two vectors span, as across a membrane."""
    in_plane_axis, slice_axis = (other for other in range(3) if other != axis)
    normal = np.linalg.inv(grid.vectors)[:, axis]
    normal /= np.linalg.norm(normal)
    in_plane_direction = grid.vectors[in_plane_axis] / np.linalg.norm(grid.vectors[in_plane_axis])
    middle = grid.values.shape[slice_axis] // 2
    values = grid.values.transpose(axis, in_plane_axis, slice_axis)
    i, j = (index[..., None] for index in np.indices([count + 1 for count in values.shape[:2]]) - 0.5)
    corners = grid.origin + i * grid.steps[axis] + j * grid.steps[in_plane_axis] + middle * grid.steps[slice_axis]

    figure = Figure(figsize=(7.5, 7.5), layout="constrained")
    slice_panel, profile_panel = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    limit = float(np.percentile(np.abs(values[..., middle]), 99.5)) or 1
    mesh = slice_panel.pcolormesh(
        corners @ normal,
        corners @ in_plane_direction,
        values[..., middle],
        cmap="RdBu",
        vmin=-limit,
        vmax=limit,
        rasterized=True,
    )
    figure.colorbar(mesh, ax=slice_panel, label=f"potential, {grid.units}", extend="both")
    slice_panel.set(
        title="Slice through the middle of the cell",
        ylabel=f"{_get_axis_name(in_plane_direction, 'along ' + 'abc'[in_plane_axis])}, nm",
    )
    heights = (grid.origin + np.arange(len(values))[:, None] * grid.steps[axis]) @ normal
    profile_panel.plot(heights, values.mean((1, 2)))
    height = _get_axis_name(normal, f"height across the {'abc'[in_plane_axis]}{'abc'[slice_axis]} plane")
    profile_panel.set(title="Mean over each plane", xlabel=f"{height}, nm", ylabel=f"potential, {grid.units}")
    profile_panel.grid(alpha=0.3)
    figure.savefig(stream, format=image_format, dpi=150)
