"""CHAIR (Rohrbach et al. 2018): the COCO objects that a caption names, and neither boxes nor references have."""

import functools
from collections.abc import Iterable, Sequence

from ekphra.language.english import plural
from ekphra.schema.words import split_words
from ekphra_training.data.example import Example

# Each label, and then what else it is called.
_CALLED = """
person: man, woman, boy, girl, child, kid, baby, toddler, teenager, adult, lady, guy, gentleman, male, female, mother, father, brother, sister, daughter, son, bride, groom, chef, baker, player, pitcher, catcher, batter, umpire, skier, surfer, snowboarder, skateboarder, skater, rider, biker, cyclist, bicyclist, passenger, pedestrian, worker, officer, policeman, cop, soldier, student, doctor, cowboy, tourist
bicycle: bike, tricycle, unicycle
car: automobile, van, minivan, sedan, suv, jeep, taxi, cab, limo
motorcycle: motorbike, motor bike, motor cycle, dirt bike, scooter, moped
airplane: plane, air plane, aeroplane, aircraft, airliner, jet, jetliner, passenger jet, biplane, seaplane
bus: minibus, trolley, passenger bus
train: locomotive, tram, caboose, passenger train, train car, passenger car
truck: pickup, lorry, firetruck
boat: ship, sailboat, motorboat, speedboat, rowboat, tugboat, canoe, kayak, yacht, ferry, barge
traffic light: traffic signal, stop light, stoplight, street light, streetlight
fire hydrant: hydrant
bench: pew
bird: baby bird, duck, goose, swan, seagull, gull, pigeon, parrot, owl, eagle, hawk, crow, sparrow, finch, robin, heron, pelican, flamingo, ostrich, peacock, penguin, hummingbird, rooster
cat: kitten, kitty, tabby
dog: puppy, pup, doggy, terrier, retriever, labrador, poodle, pug, beagle, collie, bulldog, chihuahua, husky
horse: baby horse, pony, foal, colt, mare, stallion
sheep: baby sheep, lamb, ram, ewe, goat
cow: baby cow, cattle, calf, bull, ox, oxen, bison, buffalo
elephant: baby elephant, adult elephant
bear: baby bear, panda
zebra: baby zebra, adult zebra
giraffe: baby giraffe, adult giraffe
backpack: knapsack
handbag: purse, wallet, briefcase
tie: necktie, bow tie
suitcase: suit case, luggage
skis: ski
sports ball: ball
tennis racket: racket, racquet
bowl: container
sandwich: burger, hamburger, cheeseburger, sub
hot dog: hotdog
donut: doughnut, bagel
cake: cupcake, cheesecake, pancake
chair: seat, stool
couch: sofa, loveseat, futon, recliner
potted plant: houseplant
dining table: table, desk
toilet: toilet seat, toilet bowl, urinal, commode
tv: television, monitor
laptop: computer, notebook, laptop computer
keyboard: computer keyboard
mouse: computer mouse
cell phone: phone, cellphone, smartphone, telephone, iphone
oven: stove, stovetop
refrigerator: fridge, freezer
teddy bear: teddybear
hair drier: hair dryer, hairdryer
stop sign; parking meter; umbrella; frisbee; snowboard; kite; baseball bat; baseball glove; skateboard; surfboard; bottle
wine glass; cup; fork; knife; spoon; banana; apple; orange; broccoli; carrot; pizza; bed; remote; microwave; toaster; sink
book; clock; vase; scissors; toothbrush
"""  # noqa: E501
NO_OBJECT = ("train track", "train tracks")


@functools.cache
def _labels() -> dict[tuple[str, ...], str]:
    labels = {tuple(phrase.split()): "" for phrase in NO_OBJECT}
    for line in _CALLED.replace("; ", "\n").strip().splitlines():
        names = line.replace(":", ",").split(", ")
        labels |= {tuple(form.split()): names[0] for name in names for form in (name, plural(name))}
    return labels


def named_objects(words: Sequence[str]) -> set[str]:
    labels, named, start = _labels(), set(), 0
    while start < len(words):
        phrase = pair if (pair := tuple(words[start : start + 2])) in labels else pair[:1]
        named.add(labels.get(phrase, ""))
        start += len(phrase)
    return named - {""}


def present_objects(example: Example) -> set[str]:
    boxed = {found.label for found in example.objects or ()}
    return boxed.union(*(named_objects(split_words(text)) for text in example.references))


def chair(captions: Iterable[str], examples: Iterable[Example]) -> dict[str, float]:
    """The percentage of the captions that name an absent object, and of the named objects that are absent."""
    pairs = zip(captions, examples, strict=True)
    named = [(named_objects(split_words(text)), present_objects(example)) for text, example in pairs]
    absent = [len(own - present) for own, present in named]
    return {
        "CHAIRs": 100 * sum(map(bool, absent)) / len(absent),
        "CHAIRi": 100 * sum(absent) / max(sum(len(own) for own, _ in named), 1),
    }
