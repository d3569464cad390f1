"""A joint embedding's two zero-shot jobs: classifying images, and retrieving them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from ekphra.networks.embedding import JointEmbedding
from ekphra.system.parallel import batches
from ekphra_training.data.corpus import Corpus, stack_tokens
from ekphra_training.data.example import Example

RETRIEVED = 50


def group_classes(examples: Sequence[Example], by_folder: bool) -> list[list[int]]:
    """Each class's images. Without folders, each image is a class."""
    classes = defaultdict(list)
    for index, example in enumerate(examples):
        classes[example.path.parent if by_folder else example.path].append(index)
    return list(classes.values())


@torch.no_grad()
def zero_shot(network: JointEmbedding, corpus: Corpus, by_folder: bool) -> dict[str, np.ndarray]:
    """For each class, in percent: its images that choose it, and its share of the 50 that it retrieves.

    A class is the mean of its descriptions. One with fewer than 50 images retrieves as many as it has.
    """
    classes, device = group_classes(corpus.examples, by_folder), network.image.mean.device
    parts = batches((corpus.features(index).pooled() for index in range(len(corpus))), 1024)
    images = torch.cat([network.images(stack_tokens(part, device)) for part in parts])
    texts = torch.stack(
        [network.meaning([text for n in own for text in corpus.examples[n].captions]) for own in classes]
    )
    chosen, right, retrieved = torch.cat([(part @ texts.T).argmax(dim=1) for part in images.split(1024)]).cpu(), [], []
    for number, own in enumerate(classes):
        right.append((chosen[own] == number).float().mean().item())
        retrieved.append(np.isin((images @ texts[number]).topk(min(RETRIEVED, len(own))).indices.cpu(), own).mean())
    return {"top-1": 100 * np.array(right), "AP@50": 100 * np.array(retrieved)}
