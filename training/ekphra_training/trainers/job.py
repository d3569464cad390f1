"""What to train, on what, and the output folder that it may use."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from ekphra.images.paths import find_images
from ekphra.models.model import CONFIG
from ekphra.system.files import digest
from ekphra_training.data.example import Example, left_out
from ekphra_training.data.sources import PLAIN, labelled_pictures
from ekphra_training.metrics.zero_shot import group_classes
from ekphra_training.recipes import AnyRecipe, Recipe, StudentRecipe

DEV_SHARE, MOST_DEV = 0.1, 1000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """The options of `ekphra train`, whose help describes each."""

    recipe: AnyRecipe
    examples: Sequence[Example]
    dev: Sequence[Example]
    output: Path
    device: str = "auto"
    max_images: int | None = None
    base: str = "default"
    detector: str | None = None
    word_vectors: Path | None = None
    by_folder: bool = False
    open_images: Path | None = None
    open_dev: Sequence[Example] = ()
    texts: Sequence[Example] = ()

    @property
    def checkpoints(self) -> Path:
        return self.output / "checkpoints"

    @property
    def all_dev(self) -> list[Example]:
        return [*self.dev, *(replace(one, source=PLAIN) for one in self.open_dev)]

    def open_pictures(self, unlabelled: bool = False) -> list[Example]:
        """Those of `open_images` that the project has captions for, and if asked, the others."""
        if not self.open_images:
            return []
        labelled = {one.path: one for one in labelled_pictures(self.open_images)}
        paths = map(Path, find_images(self.open_images)) if unlabelled else labelled
        return [labelled.get(path) or Example(path.name, path, ()) for path in paths]

    def divided(self) -> "Job":
        """With dev data: that which was given, a Karpathy file's own, or else a tenth of the images or classes."""
        left_out("images of the test split", [one.path for one in self.examples if one.split == "test"])
        examples = [one for one in self.examples if one.split not in ("val", "test")]
        if dev := self.dev or [one for one in self.examples if one.split == "val"]:
            return replace(self, examples=examples, dev=dev)
        classes = group_classes(examples, self.by_folder)
        # With no image at all, a model of layouts can still learn from boxes.
        usable = [own for own in classes if examples[own[0]].has_image]
        usable = usable or [own for own in classes if examples[own[0]].objects]
        if len(usable) < 4:
            missing = next((f"; {one.path} is missing" for one in examples if not one.has_image), "")
            units = "classes" if self.by_folder else "images"
            raise ValueError(f"training needs 4 or more {units}, and has {len(usable)}{missing}")
        part = -2 if self.by_folder else -1  # by name, so that moving the data keeps the choice
        usable.sort(key=lambda own: digest(examples[own[0]].path.absolute().parts[part]))
        held = {index for own in usable[: min(max(round(DEV_SHARE * len(usable)), 2), MOST_DEV)] for index in own}
        log.info("Holding out %d images, to choose the checkpoint on", len(held))
        kept = [one for index, one in enumerate(examples) if index not in held]
        return replace(self, examples=kept, dev=[examples[index] for index in sorted(held)])

    @contextmanager
    def claim(self) -> Iterator[None]:
        """A model in the folder may be written again only from this job's own last checkpoint, which `fit` checks."""
        last = "self-critical" if isinstance(self.recipe, Recipe) and self.recipe.self_critical else "captions"
        last = "student" if isinstance(self.recipe, StudentRecipe) else last
        if (self.output / CONFIG).exists() and not (self.checkpoints / f"{last}.pt").exists():
            raise ValueError(f"{self.output} already holds a model: choose another folder")
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.checkpoints / "lock", timeout=0):
                yield
        except filelock.Timeout as error:
            raise ValueError(f"another run is training in {self.output}") from error
