"""The papers' networks, losses and recipes."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import distributed, multiprocessing

from ekphra import Captioner, Describer
from ekphra.decoding.beam_search import BeamSearch
from ekphra.decoding.constraints import Constraints, LogitsProcessor
from ekphra.models.config import EmbeddingConfig, EncoderConfig, LstmConfig, ModelConfig, SourcesConfig
from ekphra.models.vocabulary import END, SPECIAL_WORDS, Vocabulary
from ekphra.networks.attributes import Neighbours
from ekphra.networks.embedding import JointEmbedding
from ekphra.networks.lstm import LayoutEncoder, LstmDecoder
from ekphra.runtimes.torch import TorchRuntime
from ekphra.schema.features import Features
from ekphra_training.data.corpus import Corpus, read_view
from ekphra_training.data.example import Example
from ekphra_training.data.readers import read_examples
from ekphra_training.engine.loop import Schedule, fit
from ekphra_training.metrics.analyses import novelty
from ekphra_training.metrics.zero_shot import zero_shot
from ekphra_training.objectives.attributes import ranking_loss
from ekphra_training.objectives.captions import attention_penalty, score_words
from ekphra_training.objectives.embedding import EmbeddingObjective, hinge
from ekphra_training.recipes import RECIPES, Recipe
from ekphra_training.trainers.job import Job
from ekphra_training.trainers.train import train
from tests.support.common import CAT, COFFEE, run

COLOURS = ("red", "blue", "green", "grey", "pink", "black")
VOCABULARY = Vocabulary((*SPECIAL_WORDS, *COLOURS, "a", "bird"), ("cat", "dog"), ())
ENCODER = EncoderConfig(grid=2, width=8)
LSTMS = [name for name, one in RECIPES.items() if isinstance(getattr(one.model, "decoder", None), LstmConfig)]


def lstm(**options):
    torch.manual_seed(0)
    config = LstmConfig(width=16, embedding=8, max_words=6, **options)
    model = ModelConfig("test", encoder=ENCODER, attributes=SourcesConfig(count=3))
    return LstmDecoder(config, model, VOCABULARY).eval().requires_grad_(False)


def scene():
    labels, attributes = torch.tensor([[0, 1, 2], [1, 2, 2]]), torch.tensor([[2, 3, END], [4, 5, 6]])
    return torch.randn(2, 2, 8), labels, torch.rand(2, 3, 5), attributes, torch.rand(2, 3)


@pytest.mark.parametrize(
    "options",
    [{}, {"image": False, "layout": "boxes"}, {"members": 2}, *({"fusion": one} for one in ("att", "max", "con"))],
    ids=str,
)
def test_an_lstms_beams_have_the_probabilities_that_training_sees(options):
    decoder, inputs, runtime = lstm(**options), scene(), TorchRuntime("cpu", 2)
    for member in decoder.members:
        member.embedding.weight *= 10
        member.bias[END] = -3
    search = BeamSearch(LogitsProcessor(VOCABULARY, 6, runtime).narrowed([Constraints()]), 4, [4])
    found = search.run(runtime.wrap(decoder.step), decoder.start(*inputs))
    captions = [[[*words, END] for words, _ in some] for some in found]
    logits, targets, _ = score_words(decoder, inputs, captions)
    chances = logits.softmax(-1).gather(1, targets[:, None]).view(len(decoder.members), -1).mean(0)
    totals = [part.log().sum().item() for part in chances.split([len(one) for image in captions for one in image])]
    assert totals == pytest.approx([score for some in found for _, score in some], abs=1e-4)


@pytest.mark.parametrize(
    ("detail", "places", "counts"), [("boxes", True, True), ("counts", False, True), ("labels", False, False)]
)
def test_each_ablation_is_blind_to_what_it_leaves_out(detail, places, counts):
    encoder, geometry = LayoutEncoder(LstmConfig(width=8, embedding=8, layout=detail), 2).eval(), torch.rand(1, 4, 5)
    first, moved, fewer = (
        encoder(torch.tensor([labels]), boxes)
        for labels, boxes in (([1, 0, 1, 2], geometry), ([1, 1, 0, 2], geometry.flip(2)), ([1, 0, 2, 2], geometry))
    )
    assert (not first.allclose(moved), not first.allclose(fewer)) == (places, counts)


def test_the_regulariser_has_a_gradient_likes_one_hot_rows_that_take_turns_and_skips_padding():
    real, soft = torch.tensor([[True, True, True, False]]), torch.randn(1, 4, 3, requires_grad=True)
    turns, same = torch.eye(3)[None, [0, 1, 2, 0]], torch.eye(3)[None, [0, 0, 0, 0]]
    assert attention_penalty(turns, real).item() == pytest.approx(3**0.5 + 3, abs=0.01)
    assert attention_penalty(turns, real) < min(attention_penalty(one, real) for one in (same, soft.softmax(-1)))
    attention_penalty(soft.softmax(-1), real).backward()
    assert soft.grad[0, :3].abs().min() > 0 and not soft.grad[0, 3].any()


def test_neighbours_give_the_nearest_images_words():
    source = Neighbours(SourcesConfig(width=4, memory=6, neighbours=2), ENCODER, 3)
    tokens = torch.eye(8)[[0, 0, 1, 1, 2, 2]][:, None] + 0.01 * torch.randn(6, 1, 8)
    source.fill(tokens, torch.eye(3)[[0, 0, 1, 1, 2, 2]])
    assert source(torch.eye(8)[[2, 0]][:, None]).argmax(1).tolist() == [2, 0]


def test_the_ranking_loss_wants_used_words_above_the_rest():
    used = torch.tensor([[True, False, False]])
    assert (
        ranking_loss(torch.tensor([[9.0, 0, 1]]), used).sum()
        < 0.01
        < 8
        < ranking_loss(torch.tensor([[0, 9.0, 1]]), used).sum()
    )


def test_only_the_symmetric_hinge_minds_an_image_that_suits_every_text():
    scores = torch.tensor([[9.0, 7], [0, 2]])
    assert (hinge(scores, symmetric=False), hinge(scores, symmetric=True)) == (0, 6)


def test_ten_views_differ_and_the_first_is_the_image():
    views = [read_view(CAT, 64, view) for view in range(10)]
    assert len({view.tobytes() for view in views}) == 10 and {view.shape for view in views} == {(64, 64, 3)}
    assert np.array_equal(views[5], views[0][:, ::-1])


def test_novelty_ignores_case_and_stops():
    assert novelty(["A cat.", "A dog.", "A red cat.", "A bird."], [Example(0, CAT, ("a cat", "A DOG !"))]) == 50


def birds(unit="word", text="cnn-rnn", dropout=0.3):
    """Six classes, each told by one feature and one word."""
    torch.manual_seed(0)
    examples = [Example(n, CAT.parent / COLOURS[n % 6] / str(n), (f"a {COLOURS[n % 6]} bird",)) for n in range(24)]
    features = {n: Features.round((torch.eye(8)[[n % 6]] + 0.1 * torch.randn(1, 8)).numpy()) for n in range(24)}
    vocabulary = VOCABULARY if unit == "word" else Vocabulary((*SPECIAL_WORDS, *"abcdegiklnpruy "), (), ())
    config = EmbeddingConfig("test", encoder=ENCODER, unit=unit, text=text, width=16, size=16, dropout=dropout)
    corpus = Corpus(examples, range(24), features)
    return EmbeddingObjective(JointEmbedding(config, vocabulary), [corpus], corpus, True, True), corpus


@pytest.mark.parametrize("name", [name for name in RECIPES if name.startswith("ds-sje-") and "dot" not in name])
def test_each_text_encoder_learns_to_classify_and_retrieve(name, tmp_path):
    objective, corpus = birds(RECIPES[name].model.unit, RECIPES[name].model.text)
    fit(objective, Schedule(60, 6, 0.01, evaluations=1), tmp_path / "birds.pt", "run")
    assert all(scores.mean() > 80 for scores in zero_shot(objective.network, corpus, True).values())


def loss_and_gradient():
    objective, _ = birds(dropout=0)
    loss = objective.own_loss(next(objective.batches(Schedule(1, 5, 0))))
    loss.backward()
    return torch.cat([loss.detach()[None], *(one.grad.flatten() for one in objective.network.parameters())])


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(loss_and_gradient(), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_two_workers_parts_of_the_hinge_add_up_to_ones(tmp_path):
    multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    torch.testing.assert_close(
        torch.load(tmp_path / "0.pt") + torch.load(tmp_path / "1.pt"), loss_and_gradient(), atol=1e-4, rtol=1e-4
    )


@pytest.fixture(scope="module")
def examples(sample):
    files = [sample / f"annotations/{kind}_dev.json" for kind in ("captions", "instances")]
    return read_examples(sample / "dev", files[:1], files[1])[:36]


def briefly(recipe: Recipe):
    quick, model = Schedule(1, 16, 0.01, evaluations=1), recipe.model
    attributes = model.attributes and replace(model.attributes, width=8, memory=20, neighbours=3)
    model = replace(model, attributes=attributes, decoder=replace(model.decoder, width=16, embedding=8, max_words=8))
    schedules = dict.fromkeys(["detector", "attributes", "captions"], quick)
    own = recipe.self_critical and replace(quick, epochs=0.1)
    return replace(recipe, model=model, **schedules, self_critical=own, least_steps=0, least_word_count=2)


@pytest.mark.parametrize("name", [name for name in LSTMS if name.split("-")[0] not in ("max", "con") or "fcn" in name])
def test_each_captioning_recipe_trains_a_model_that_the_stages_serve(name, examples, tmp_path):
    with (job := Job(briefly(RECIPES[name]), examples, [], tmp_path, "cpu-fp32").divided()).claim():
        model = train(job)
    if model.config.needs_layout:
        result = Describer(tmp_path, device="cpu-fp32").describe([{"label": "person", "box": [0, 0, 1, 1]}])
    else:
        result = Captioner(tmp_path, device="cpu-fp32").caption(CAT)
    assert result.model == model.id and result.model.startswith(name)
    assert len(result.attributes) == (model.config.attributes.count if model.config.attributes else 0)


def test_an_embedding_starts_from_a_glove_file(examples, tmp_path):
    (tmp_path / "glove.txt").write_text("man 1 2 3 4\nwoman 1 2 3 4.1\nzzz 0 0 0 0\n. . . 1 1 1 1\ntable -4 3 -2 1\n")
    recipe = briefly(RECIPES["att-fcn"])
    recipe = replace(recipe, captions=replace(recipe.captions, learning_rate=1e-6))
    with (
        job := Job(recipe, examples, [], tmp_path, "cpu-fp32", word_vectors=tmp_path / "glove.txt").divided()
    ).claim():
        assert train(job).config.decoder.embedding == 4
    assert run("neighbours", "man", "--model", tmp_path).stdout.startswith("man: woman,")


def test_a_joint_embedding_classifies_and_retrieves_by_command(tmp_path):
    recipe, texts = RECIPES["ds-sje-word-bow"], {CAT: "a striped cat", COFFEE: "a cup of coffee"}
    examples = [Example(path.name, path, (text, text)) for path, text in texts.items()]
    with (job := Job(replace(recipe, views=2), examples, examples, tmp_path, "cpu-fp32")).claim():
        train(job)
    (tmp_path / "classes.json").write_text(json.dumps({"pet": ["cat", "striped"], "drink": "coffee"}))
    model = ["--model", tmp_path, "--device", "cpu"]
    done = run(
        "classify", CAT, tmp_path / "absent.jpg", COFFEE, "--classes", tmp_path / "classes.json", *model, status=1
    )
    assert [line.split("\t")[1] for line in done.stdout.splitlines()] == [
        "pet",
        "drink",
    ] and "absent.jpg" in done.stderr
    assert json.loads(run("retrieve", "Coffee", CAT, COFFEE, "--count", 1, "--json", *model).stdout)["id"] == str(
        COFFEE
    )
    assert "writes no captions" in run("caption", CAT, *model, status=2).stderr
