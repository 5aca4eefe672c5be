"""Cutting patches from the photographs that ship with scikit-image, and describing them by SIFT.

Two patches are similar if one is the other under any rotation and a shift of up to 4 pixels,
as in Shakhnarovich's experiment. The photographs are CC0, or have no known copyright restriction.
"""

from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import cv2
import numpy as np
from scipy import ndimage

TRAINING_PHOTOGRAPHS = (
    "astronaut.png",
    "brick.png",
    "cell.png",
    "chelsea.png",
    "clock_motion.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "retina.jpg",
    "rocket.jpg",
    "text.png",
)
TEST_PHOTOGRAPHS = ("camera.png", "coffee.png", "gravel.png")
SIDE = 21  # A patch's width in pixels. It is odd, so that a patch has a centre pixel.
_LARGEST_SHIFT = 4  # In pixels, as in the experiment.
_MARGIN = 20  # So far from the edge, a turned and shifted patch stays inside the photograph.
_LEAST_TEXTURE = 12  # The deviation of grey levels, out of 255. Flatter patches all look alike.
_DIRECTIONS = 36  # The bins of SIFT's histogram of orientations.
_BATCH = 1024  # The patches that a thread describes at once, which bounds its memory.


class Photograph:
    """A grey photograph, and its textured points."""

    def __init__(self, name: str) -> None:
        stored = np.frombuffer((resources.files("skimage.data") / name).read_bytes(), np.uint8)
        self._grey = np.asarray(cv2.imdecode(stored, cv2.IMREAD_GRAYSCALE))
        levels = self._grey.astype(np.float32)
        variance = cv2.blur(levels**2, (SIDE, SIDE)) - cv2.blur(levels, (SIDE, SIDE)) ** 2
        inner = variance[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        self._textured = np.argwhere(inner > _LEAST_TEXTURE**2) + _MARGIN

    def patches(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Cut uint8 (count, 21, 21) patches at random textured points."""
        return self._cut(rng.choice(self._textured, count), rng)

    @property
    def grid(self) -> np.ndarray:
        """The (n, 2) textured points that lie so far apart that their `views` are never similar."""
        return self._textured[(self._textured % (2 * _LARGEST_SHIFT) == 0).all(axis=1)]

    def views(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Cut a patch so near each of the `points` that any two of one point are similar."""
        return self._cut(points + _shifts(len(points), _LARGEST_SHIFT / 2, rng), rng)

    def similar_pairs(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Cut uint8 (2 * count, 21, 21) patches, of which 2i and 2i + 1 are similar."""
        centres = np.repeat(rng.choice(self._textured, count), 2, axis=0).astype(np.float64)
        centres[1::2] += _shifts(count, _LARGEST_SHIFT, rng)
        return self._cut(centres, rng)

    def _cut(self, centres: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        patches = np.empty((len(centres), SIDE, SIDE), np.uint8)
        angles = rng.uniform(0, 360, len(centres))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        for patch, (row, column), angle in zip(patches, centres.tolist(), angles, strict=True):
            transform = cv2.getRotationMatrix2D((SIDE // 2, SIDE // 2), angle, 1)
            transform[:, 2] += column - SIDE // 2, row - SIDE // 2
            patch[:] = cv2.warpAffine(self._grey, transform, (SIDE, SIDE), flags=flags)
        return patches


def _shifts(count: int, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Draw (count, 2) offsets, uniformly over a disc."""
    shifts = radius * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    return np.column_stack([shifts.real, shifts.imag])


def describe(patches: np.ndarray) -> np.ndarray:
    """Compute uint8 (n, 128) SIFT descriptors (Lowe 2004), at each patch's main orientation."""
    batches = [patches[start : start + _BATCH] for start in range(0, len(patches), _BATCH)]
    with ThreadPoolExecutor(cv2.getNumberOfCPUs()) as pool:
        return np.vstack(list(pool.map(_describe_batch, batches)))


def _describe_batch(patches: np.ndarray) -> np.ndarray:
    sift = cv2.SIFT.create()
    descriptors = np.empty((len(patches), 128), np.uint8)
    for descriptor, patch, angle in zip(descriptors, patches, _orientations(patches), strict=True):
        # SIFT's grid of 4 x 4 cells is 6 times the keypoint's size across.
        keypoint = cv2.KeyPoint(SIDE // 2, SIDE // 2, SIDE / 6, float(angle))
        descriptor[:] = sift.compute(patch, [keypoint])[1][0]
    return descriptors


def _orientations(patches: np.ndarray) -> np.ndarray:
    """The peak of each patch's histogram of gradient directions, in degrees."""
    smooth = ndimage.gaussian_filter(patches.astype(np.float32), 1, axes=(1, 2))
    down, across = np.gradient(smooth, axis=(1, 2))
    offsets = np.arange(SIDE) - SIDE // 2
    window = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * (SIDE / 4) ** 2))
    bins = np.rint(np.arctan2(down, across) * (_DIRECTIONS / (2 * np.pi))).astype(int) % _DIRECTIONS
    bins += _DIRECTIONS * np.arange(len(patches))[:, None, None]
    strengths = (np.hypot(down, across) * window).ravel()
    votes = np.bincount(bins.ravel(), strengths, _DIRECTIONS * len(patches))
    votes = votes.reshape(-1, _DIRECTIONS)
    return ndimage.gaussian_filter1d(votes, 1, mode="wrap").argmax(axis=1) * (360 / _DIRECTIONS)
