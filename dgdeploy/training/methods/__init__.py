"""Training methods. A new one is a module here, a line in METHODS and a name in `choices.Method`."""

from collections.abc import Callable
from functools import partial

from dgdeploy.nn.image_classifier import ImageClassifier
from dgdeploy.training.methods.erm import Erm
from dgdeploy.training.methods.ffm import Ffm
from dgdeploy.training.methods.randconv import RandConv
from dgdeploy.training.recipe import Recipe

METHODS: dict[str, Callable[[ImageClassifier, Recipe], Erm]] = {
    "erm": Erm,
    "ffm": Ffm,
    "randconv": RandConv,
    "ffm+randconv": partial(Ffm, after_randconv=True),
}
