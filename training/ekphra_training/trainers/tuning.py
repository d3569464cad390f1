"""Makes room in a trained model for a user's words and longer captions."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from ekphra.models.config import NamesConfig
from ekphra.models.model import Model
from ekphra.models.vocabulary import Vocabulary
from ekphra.networks.heads import Heads
from ekphra.schema.words import WORD, split_words
from ekphra_training.data.example import Example

MOST_NEW_WORDS = 10_000
LONGEST_CAPTION = 64
UNLIKELY = 0.3  # the geometric mean of its words' probabilities under which a caption is flagged

log = logging.getLogger(__name__)


def new_words(vocabulary: Vocabulary, examples: Sequence[Example]) -> list[str]:
    """Commonest first, each as it is most often written. A caption's first word says little of that."""
    counts, spellings = Counter[str](), dict[str, Counter[str]]()
    for example in examples:
        for text in example.captions:
            for place, written in enumerate(WORD.findall(text)):
                if (word := written.lower()) not in vocabulary.word_ids:
                    counts[word] += 1
                    telling = (place or not written.istitle()) and not text.isupper()
                    spellings.setdefault(word, Counter())[written if telling else word] += 1 if telling else 0
    return [spellings[word].most_common(1)[0][0] for word, _ in counts.most_common(MOST_NEW_WORDS)]


def grown_heads(base: Model, examples: Sequence[Example]) -> Heads:
    words, decoder = new_words(base.vocabulary, examples), base.config.decoder
    lengths = [len(split_words(text)) for example in examples for text in example.captions]
    longest = max(decoder.max_words, min(max(lengths), LONGEST_CAPTION))
    log.info("Learning %d new words%s", len(words), f", such as {', '.join(words[:5])}" * bool(words))
    if cut := sum(length > longest for length in lengths):
        log.warning("%d captions have over %d words, and only those are learnt", cut, longest)
    config = replace(base.config, decoder=replace(decoder, max_words=longest))
    if config.reranker:  # it knows only COCO's wording, and would favour that
        config = replace(config, reranker=None, decoder=replace(config.decoder, low_confidence=UNLIKELY))
    if config.names:
        config = replace(config, names=NamesConfig(unasked=False))
    heads = Heads(config, replace(base.vocabulary, words=(*base.vocabulary.words, *words), phrases=()))
    trained = Heads.from_model(base).state_dict()
    for name, tensor in heads.state_dict().items():
        old = trained[name]
        if tensor.shape == old.shape:
            tensor.copy_(old)
        else:  # a new row starts near the last ones: the rarest words, or the latest positions
            last = old[-max(len(old) // 10, 2) :]
            tensor.copy_(last.mean(0) + last.std(0) * torch.randn_like(tensor))
            tensor[: len(old)] = old
    return heads
