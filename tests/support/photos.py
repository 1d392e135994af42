"""Synthetic photos, embeddings and examples."""

import io

import numpy as np
from PIL import Image

from dishstream.events.examples import PhotoExample
from dishstream.snapshot import State
from dishstream.vision import embedding
from dishstream.vision.arrays import normalize_rows
from dishstream.vision.backbones import get_backbone
from dishstream.vision.prior import ZeroShotPrior, embed_vocabulary, pack_probabilities

BACKBONE = get_backbone("siglip")
_RNG = np.random.default_rng(0)
_TEXT_EMBEDDINGS = embed_vocabulary(
    BACKBONE, lambda names: normalize_rows(_RNG.normal(size=(len(names), 768)).astype(np.float32))
)
# Scaled down, so that no name matches a synthetic embedding by chance.
PRIOR = ZeroShotPrior(
    BACKBONE, State({name: vectors / 4 for name, vectors in _TEXT_EMBEDDINGS.arrays.items()})
)


def encode_image(image, format="JPEG", **options):
    data = io.BytesIO()
    image.save(data, format, **options)
    return data.getvalue()


def make_solid_photo(color="orange"):
    return encode_image(Image.new("RGB", (64, 48), color))


def make_embedding(names, seed):
    """Return a noisy sum of one random direction per name. The prior is uninformative about them."""
    directions = [np.random.default_rng(list(name.encode())).normal(size=768) for name in names]
    return embedding.quantize_rows(
        np.sum(directions, axis=0) + np.random.default_rng(seed).normal(size=768) / 2
    )


def make_example(names, seed, visible_names=None):
    photo_embedding = make_embedding(visible_names or names, seed)
    return PhotoExample(
        origin="images/0",
        offset=seed,
        received=0,
        id=str(seed),
        source="synthetic",
        image=f"{seed}.jpg",
        ingredients=names,
        backbone=BACKBONE.name,
        embedding=photo_embedding.tobytes(),
        prior=pack_probabilities(
            PRIOR.predict(embedding.extract_joint_embeddings(photo_embedding[None], BACKBONE)).probabilities[
                0
            ]
        ),
    )
