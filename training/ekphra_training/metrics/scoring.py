"""The standard caption scores, by pycocoevalcap."""

import logging
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer
from tqdm import tqdm

from ekphra.captioner import Captioner
from ekphra.models.model import EmbeddingModel, Model
from ekphra.networks.embedding import JointEmbedding
from ekphra.networks.weights import load_weights
from ekphra.runtimes import select_runtime
from ekphra.schema.errors import ImageError
from ekphra.schema.items import Request
from ekphra.schema.options import Decoding
from ekphra.schema.results import Result
from ekphra.stages import DecoderStage
from ekphra_training.data.corpus import Corpus, extract
from ekphra_training.data.example import Example, ImageId
from ekphra_training.data.scenes import predict_corpus
from ekphra_training.metrics.chair import chair
from ekphra_training.metrics.confidence import score_confidence
from ekphra_training.metrics.zero_shot import zero_shot

log = logging.getLogger(__name__)


def require_java() -> None:
    if not shutil.which("java"):
        raise ValueError("scoring needs Java on the PATH, for the standard tokenizer and METEOR")


def caption_examples(
    model: Model, examples: Sequence[Example], decoding: Decoding, device: str, **options: Any
) -> list[Result]:
    """A score over fewer images would not compare, so any failure is an error. `options` are `Captioner`'s."""
    if model.config.needs_layout:
        runtime, corpus = select_runtime(device), Corpus(examples, (), None)
        return predict_corpus([DecoderStage], corpus, model, runtime, lambda _, result: result, decoding)
    captioner, results = Captioner(model, device=device, **options), []
    captioned = captioner.caption_many(map(_request, examples), **vars(decoding))
    for result in tqdm(captioned, total=len(examples), unit="image", leave=False, disable=None):
        if result.error:
            raise ValueError(f"{result.id}: {result.error.message}")
        results.append(result)
    return results


def _request(example: Example) -> Request:
    try:
        return Request(example.load() if example.load else example.path, id=str(example.path))
    except ImageError as error:
        return Request(error, id=str(example.path))


def score_embedding(
    model: EmbeddingModel, examples: Sequence[Example], by_folder: bool, device: str
) -> dict[str, float]:
    network = load_weights(JointEmbedding(model.config, model.vocabulary), model)
    if not (corpus := extract(examples, model.config.encoder, select_runtime(device))):
        raise ValueError("no image to score can be read")
    by_class = zero_shot(network, corpus, by_folder)
    return {"images": len(corpus), "classes": len(by_class["top-1"])} | {
        name: one.mean() for name, one in by_class.items()
    }


def score_captions(
    written: Mapping[ImageId, str], examples: Sequence[Example], confidences: Mapping[ImageId, float] | None = None
) -> dict[str, float]:
    scored = [example for example in examples if example.id in written]
    if len(scored) < 2:
        raise ValueError(f"{len(scored)} captions have references with the same image id, and CIDEr needs two")
    if len(scored) < max(len(examples), len(written)):
        message = "Left out %d images that have no caption, and %d captions that have no reference."
        log.warning(message, len(examples) - len(scored), len(written) - len(scored))
    references = tokenize([example.captions for example in scored])
    candidates = tokenize([[written[example.id]] for example in scored])
    bleu, _ = Bleu(4).compute_score(references, candidates, verbose=0)
    cider, by_image = Cider().compute_score(references, candidates)
    scores = {f"BLEU-{order}": value for order, value in enumerate(bleu, 1)} | {
        "METEOR": Meteor().compute_score(references, candidates)[0],
        "ROUGE-L": Rouge().compute_score(references, candidates)[0],
        "CIDEr": cider,
    }
    people = np.array([example.shows_people for example in scored])
    if people.any() and not people.all():
        scores |= {"CIDEr with people": by_image[people].mean(), "CIDEr without people": by_image[~people].mean()}
    figures = {"images": len(scored)} | {name: 100 * float(value) for name, value in scores.items()}
    if any(example.objects for example in scored):
        figures |= chair([written[example.id] for example in scored], scored)
    if confidences:
        figures |= score_confidence(np.array([confidences[example.id] for example in scored]), by_image)
    return figures


def tokenize(images: Sequence[Sequence[str]]) -> dict[int, list[str]]:
    """Runs pycocoevalcap's tokenizer through a pipe, as its own wrapper has to write into site-packages."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    # A line break of any kind would shift every later caption, and METEOR's protocol splits on bars.
    text = "".join(" ".join(caption.replace("|", " ").split()) + "\n" for captions in images for caption in captions)
    lines = iter(
        subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True).stdout.split("\n")
    )
    return {
        index: [
            " ".join(word for word in next(lines).split() if word not in ptbtokenizer.PUNCTUATIONS) for _ in captions
        ]
        for index, captions in enumerate(images)
    }
