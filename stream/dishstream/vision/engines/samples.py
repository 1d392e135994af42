"""Seeded synthetic photos, for int8 calibration and the agreement checks."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from dishstream.photos.decode import INPUT_SIZE, Pixels


def generate_sample_photos(count: int, seed: int = 0) -> Pixels:
    """Return `count` collages of random discs and crops of scikit-learn's and Matplotlib's sample photos."""
    from matplotlib.cbook import get_sample_data
    from sklearn.datasets import load_sample_images

    sources = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    sources.append(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    rng = np.random.default_rng(seed)
    photos = []
    for index in range(count):
        photo = _sample_augmented_crop(sources, rng) if index % 3 else _draw_random_discs(rng)
        for _ in range(rng.choice([0, 2, 8])):
            size = int(rng.integers(40, 180))
            mask = Image.new("L", (size, size))
            ImageDraw.Draw(mask).ellipse((0, 0, size, size), fill=255)
            left, top = rng.integers(-20, INPUT_SIZE - size + 20, 2).tolist()
            photo.paste(_sample_augmented_crop(sources, rng).resize(mask.size), (left, top), mask)
        photos.append(np.asarray(photo))
    return np.stack(photos)


def _sample_augmented_crop(sources: list[Image.Image], rng: np.random.Generator) -> Image.Image:
    source = sources[rng.integers(len(sources))]
    size = int(rng.uniform(0.3, 1) * min(source.size))
    left, top = (int(rng.integers(length - size + 1)) for length in source.size)
    crop = source.resize((INPUT_SIZE, INPUT_SIZE), box=(left, top, left + size, top + size))
    if rng.random() < 0.5:
        bands = crop.rotate(90 * int(rng.integers(4))).split()
        crop = Image.merge("RGB", [bands[index] for index in rng.permutation(3)])
    for enhancer in (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness):
        crop = enhancer(crop).enhance(rng.uniform(0.7, 1.4))
    return crop


def _draw_random_discs(rng: np.random.Generator) -> Image.Image:
    """Dead leaves model: overlapping discs of all sizes have the edge statistics of natural scenes."""
    palette = rng.integers(0, 256, (5, 3))
    canvas = Image.new("RGB", (2 * INPUT_SIZE, 2 * INPUT_SIZE), "white")
    draw = ImageDraw.Draw(canvas)
    for radius in np.sort(5 / rng.uniform(0.001, 1, 600) ** 0.55)[::-1]:
        color = palette[rng.integers(5)] * rng.uniform(0.5, 1.2)
        draw.circle(rng.uniform(0, 2 * INPUT_SIZE, 2).tolist(), radius, tuple(color.astype(int).clip(0, 255)))
    return canvas.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5))).resize((INPUT_SIZE, INPUT_SIZE))
