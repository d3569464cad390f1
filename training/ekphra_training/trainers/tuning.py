"""Makes room in a trained model for a user's words and longer captions."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from ekphra.language.tokenizer import tokenizer_of
from ekphra.language.wording import body, sentence
from ekphra.models.config import DecoderConfig
from ekphra.models.model import Model
from ekphra.models.vocabulary import Vocabulary
from ekphra.networks.heads import Heads
from ekphra.schema.options import Decoding
from ekphra.schema.words import WORD
from ekphra_training.data.example import Example
from ekphra_training.vocab.subwords import count_pieces

MOST_NEW_WORDS = 10_000
LONGEST_CAPTION = 256  # tokens
IRREGULAR = 0.05  # the share of captions that may differ from sentences, before the decoder writes every character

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


def grown_heads(base: Model, examples: Sequence[Example]) -> tuple[Heads, Callable[[str], str]]:
    """The networks to fine-tune, and how they are to write a caption."""
    config, decoder = base.config, base.config.decoder
    texts, written = [text for example in examples for text in example.captions], body
    if base.vocabulary.merges and isinstance(decoder, DecoderConfig):
        if sum(sentence(body(text), Decoding()) != _one_line(text) for text in texts) > IRREGULAR * len(texts):
            decoder, written = replace(decoder, verbatim=True), _one_line
        decoder = replace(decoder, styles=decoder.styles + 1, style=decoder.styles, repeats=True)
        known, pieces = set(base.vocabulary.words), count_pieces(map(written, texts)).most_common()
        words = [piece for piece, _ in pieces if piece not in known][:MOST_NEW_WORDS]
    else:
        words = new_words(base.vocabulary, examples)
    vocabulary = replace(base.vocabulary, words=(*base.vocabulary.words, *words))
    lengths = list(map(len, map(tokenizer_of(vocabulary).encode, map(written, texts))))
    longest = max(decoder.max_words, min(max(lengths), LONGEST_CAPTION))
    log.info("Learning %d new words%s", len(words), f", such as {', '.join(map(str.strip, words[:5]))}" * bool(words))
    if cut := sum(length > longest for length in lengths):
        log.warning("%d captions have over %d tokens, and only those are learnt", cut, longest)
    config = replace(
        config,
        decoder=replace(decoder, max_words=longest),
        reranker=config.reranker and replace(config.reranker, weight=0),  # it would favour the wording that it knows
        names=config.names and replace(config.names, unasked=False),
    )
    heads, trained = Heads(config, vocabulary), Heads.from_model(base).state_dict()
    for name, tensor in heads.state_dict().items():
        before = trained[name]
        if name == "decoder.styles.tokens.weight":  # the user's style starts as the plain one
            before = torch.cat([before, before[getattr(base.config.decoder, "style", None) or 1][None]])
        if tensor.shape != before.shape:  # a new row starts near the last ones: rare words, or late positions
            last = before[-max(len(before) // 10, 2) :]
            tensor.copy_(last.mean(0) + last.std(0) * torch.randn_like(tensor))
        tensor[tuple(map(slice, before.shape))] = before
    return heads, written


def _one_line(text: str) -> str:
    return " ".join(text.split())
