"""Other projects' detectors, which read a scene's picture."""

import io
import os
import threading
from collections.abc import Callable, Iterable

import torch
from PIL import Image

from ekphra.models.config import BackEndConfig
from ekphra.schema.errors import ModelError
from ekphra.schema.results import DIGITS, Box, Object
from ekphra.system.files import cache_folder

Detect = Callable[[Image.Image], Iterable[tuple[str, float, torch.Tensor]]]  # labels, scores and corners from 0 to 1


class BackEnd:
    def __init__(self, config: BackEndConfig, device: str) -> None:
        try:
            self._detect = (_yolo if config.kind == "yolo" else _hub)(config, device)
        except Exception as error:  # neither library keeps to a few types
            raise ModelError(f"the detector {config.name} can't be loaded: {str(error).splitlines()[0]}") from error
        self._turn = threading.Lock()  # one call uses all the cores

    def __call__(self, picture: bytes) -> tuple[Object, ...]:
        with self._turn, torch.no_grad():
            found = sorted(self._detect(Image.open(io.BytesIO(picture), formats=["JPEG"])), key=lambda one: -one[1])
        return tuple(
            Object(label, round(score, DIGITS), Box.from_corners(corners.clamp(0, 1).tolist()))
            for label, score, corners in found
        )


def _hub(config: BackEndConfig, device: str) -> Detect:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = transformers.AutoImageProcessor.from_pretrained(config.name, revision=config.revision)
    network = transformers.AutoModelForObjectDetection.from_pretrained(
        config.name, revision=config.revision, use_safetensors=True
    ).to(device)

    def detect(image: Image.Image) -> Iterable[tuple[str, float, torch.Tensor]]:
        output = network(**processor(image, do_resize=False, return_tensors="pt").to(device))
        (found,) = processor.post_process_object_detection(output, config.threshold)
        labels = (network.config.id2label[label] for label in found["labels"].tolist())
        return zip(labels, found["scores"].tolist(), found["boxes"], strict=True)

    return detect


def _yolo(config: BackEndConfig, device: str) -> Detect:
    # Left alone, it would send analytics, install packages, unpickle freely, and replace Pillow's `open`.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", ULTRALYTICS_SAFE_LOAD="1", YOLO_VERBOSE="false")
    os.environ["YOLO_CONFIG_DIR"] = os.environ.get("YOLO_CONFIG_DIR") or str(cache_folder("yolo"))
    own_open, threads = Image.open, torch.get_num_threads()

    from ultralytics import YOLO

    network, Image.open = YOLO(config.name, task="detect"), own_open

    def detect(image: Image.Image) -> Iterable[tuple[str, float, torch.Tensor]]:
        (found,) = network.predict(image, conf=config.threshold, rect=False, device=device)
        labels = (found.names[int(label)] for label in found.boxes.cls)
        return zip(labels, found.boxes.conf.tolist(), found.boxes.xyxyn, strict=True)

    detect(Image.new("RGB", (config.side, config.side)))  # its first call resets torch's threads
    torch.set_num_threads(threads)
    return detect
