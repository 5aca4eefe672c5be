"""Rendering bodies made of capsules, and their edge-direction histograms (EDH)."""

import numpy as np

from bsse.kernels.jit import kernel

SIDE = 64
WIDTH = 488
_DIRECTIONS = 4
_WINDOWS = ((8, 8), (16, 8), (32, 16))  # (side, stride) in pixels: 64 + 49 + 9 windows
_PIXEL_MM = 2200 / SIDE
_EDGE = 0.25  # the weakest Sobel response that counts
_PARENTS = np.array([0, 0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15])
_RADII_MM = np.array([110, 90, 75, 52, 90, 75, 52, 120, 130, 55, 95, 65, 48, 38, 65, 48, 38.0])


@kernel
def render(joints: np.ndarray, build: float, light: np.ndarray) -> np.ndarray:
    """A shaded (64, 64) picture of (17, 3) joints in millimetres, with z towards the camera."""
    picture = np.zeros((SIDE, SIDE), np.float32)
    depth = np.full((SIDE, SIDE), -np.inf)
    for joint in range(1, len(joints)):
        x0, y0, z0 = joints[_PARENTS[joint]] / _PIXEL_MM
        x1, y1, z1 = joints[joint] / _PIXEL_MM
        x0, x1, y0, y1 = SIDE / 2 + x0, SIDE / 2 + x1, SIDE / 2 - y0, SIDE / 2 - y1
        radius = build * _RADII_MM[joint] / _PIXEL_MM
        length_squared = (x1 - x0) ** 2 + (y1 - y0) ** 2 + 1e-9
        top, bottom = max(int(min(y0, y1) - radius), 0), min(int(max(y0, y1) + radius) + 2, SIDE)
        left, right = max(int(min(x0, x1) - radius), 0), min(int(max(x0, x1) + radius) + 2, SIDE)
        for y in range(top, bottom):
            for x in range(left, right):
                along = ((x - x0) * (x1 - x0) + (y - y0) * (y1 - y0)) / length_squared
                along = min(max(along, 0.0), 1.0)
                dx, dy = x - x0 - along * (x1 - x0), y - y0 - along * (y1 - y0)
                if dx * dx + dy * dy >= radius * radius:
                    continue
                dz = np.sqrt(radius * radius - dx * dx - dy * dy)
                if z0 + along * (z1 - z0) + dz > depth[y, x]:
                    depth[y, x] = z0 + along * (z1 - z0) + dz
                    facing = (dx * light[0] + dy * light[1] + dz * light[2]) / radius
                    picture[y, x] = 0.3 + 0.7 * max(facing, 0.0)
    return picture


@kernel
def _edge_counts(picture: np.ndarray) -> np.ndarray:
    """(8, 8, 4): the edge pixels of each direction in each cell of 8 x 8 pixels."""
    cells = np.zeros((SIDE // 8, SIDE // 8, _DIRECTIONS), np.float32)
    for y in range(1, SIDE - 1):
        above, level, below = picture[y - 1], picture[y], picture[y + 1]
        for x in range(1, SIDE - 1):
            rising, falling = above[x + 1] - below[x - 1], below[x + 1] - above[x - 1]
            across = falling + rising + 2 * (level[x + 1] - level[x - 1])
            down = falling - rising + 2 * (below[x] - above[x])
            if across * across + down * down > _EDGE**2:
                direction = round(np.arctan2(down, across) * _DIRECTIONS / np.pi) % _DIRECTIONS
                cells[y // 8, x // 8, direction] += 1
    return cells


@kernel
def edge_histograms(joints: np.ndarray, builds: np.ndarray, lights: np.ndarray) -> np.ndarray:
    """float32 (n, 488): edge pixels by window and direction, over the side of the window."""
    histograms = np.zeros((len(joints), WIDTH), np.float32)
    for body in range(len(joints)):
        cells, at = _edge_counts(render(joints[body], builds[body], lights[body])), 0
        for side, stride in _WINDOWS:
            for top in range(0, SIDE - side + 1, stride):
                for left in range(0, SIDE - side + 1, stride):
                    window = cells[top // 8 : (top + side) // 8, left // 8 : (left + side) // 8]
                    for direction in range(_DIRECTIONS):
                        histograms[body, at] = window[:, :, direction].sum() / side
                        at += 1
    return histograms
