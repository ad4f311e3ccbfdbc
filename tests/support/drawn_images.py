"""Small synthetic images, on which a tiny network learns in seconds."""

import numpy as np


def draw_image(generator, mass=None, tube=False):
    pixels = generator.integers(0, 60, (126, 126), dtype=np.uint8)
    pixels[:4] = 255
    if mass:
        across, down = generator.integers(10, 25, 2) + np.array([63 * (mass == "left"), 30])
        pixels[down : down + 30, across : across + 30] += 190
    pixels[100:120:4] += 150 * tube
    return pixels
