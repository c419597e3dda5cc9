"""The systems of the paper's Tables 1 to 7 and of its three questions, with its figures.

They are from Farrús, Garde, Ejarque, Luque and Hernando (2006), in per cent.
"""

from typing import NamedTuple

from fusion.matchers.prosody.features import FEATURES

SVM, MW = "svm", "weighting"
PAIRS = (SVM, SVM), (MW, MW), (SVM, MW), (MW, SVM)
IDENTIFICATION: dict[float, tuple[float, ...]] = {1: (75.0, 20.2, 76.8), 5: (89.3, 21.4, 92.0)}
# That of log(min F0) is illegible in our copy.
FEATURE_EERS = 30.3, 31.5, 31.5, 19.2, 21.3, None, 26.6, 38.3, 28.7


class Recipe(NamedTuple):
    """`topology` is the name of one, or the inputs of a single step."""

    topology: str | tuple[str, ...]
    fusers: tuple[str, ...]
    paper: float
    normalizer: str = "zscore"

    @property
    def needs(self) -> list[str]:
        return [] if isinstance(self.topology, str) else [n.split(".")[0] for n in self.topology]

    @property
    def name(self) -> str:
        fusers = ", ".join("SVM" if fuser == SVM else "MW" for fuser in self.fusers)
        equalised = ", equalised" if self.normalizer == "histogram" else ""
        return f"{' + '.join(self.needs) or self.topology} ({fusers}{equalised})"


def _both(topology: str | tuple[str, ...], svm: float, weighting: float) -> list[Recipe]:
    return [Recipe(topology, (SVM,), svm), Recipe(topology, (MW,), weighting)]


def _pairs(topology: str, *paper: float, normalizer: str = "zscore") -> list[Recipe]:
    return [Recipe(topology, pair, eer, normalizer) for pair, eer in zip(PAIRS, paper, strict=True)]


PROSODY = _both(("prosody.*",), 14.65, 15.66)
VOICE = _both(("prosody.*", "spectral"), 6.84, 7.44)
BIMODAL = _both(("spectral", "face"), 0.99, 1.83)
ONE_STEP = _both("one_step", 0.840, 1.320)
A = _pairs("two_step_A", 0.987, 2.054, 1.583, 1.880)
B = _pairs("two_step_B", 0.647, 1.493, 1.303, 0.785)
THREE_STEP = [Recipe("three_step", (SVM, SVM, SVM), 0.868)]
EQUALISED = _pairs("two_step_B", 0.630, 0.987, 0.886, 0.774, normalizer="histogram")
RECIPES = [*PROSODY, *VOICE, *BIMODAL, *ONE_STEP, *A, *B, *THREE_STEP, *EQUALISED]
PAPER: dict[str, float | None] = {
    **{f"prosody.{name}": eer for name, eer in zip(FEATURES, FEATURE_EERS, strict=True)},
    "spectral": 10.19,
    "face": 2.06,
    **{recipe.name: recipe.paper for recipe in RECIPES},
}


def _names(*groups: list[Recipe]) -> list[str]:
    return [recipe.name for group in groups for recipe in group]


TABLES = {
    "Table 2: each prosodic feature": [f"prosody.{name}" for name in FEATURES],
    "Table 3: one and two modalities": [
        *_names(PROSODY),
        "spectral",
        "face",
        *_names(VOICE, BIMODAL),
    ],
    "Table 4: one-step fusion": _names(ONE_STEP),
    "Table 5: two-step fusion": _names(A, B),
    "Table 6: three-step fusion": _names(THREE_STEP),
    "Table 7: histogram equalisation": _names(B, EQUALISED),
}
QUESTIONS = {
    "Does prosody help?": [(VOICE[0].name, "spectral"), (B[0].name, BIMODAL[0].name)],
    "Does topology matter?": [(B[0].name, other[0].name) for other in (ONE_STEP, A, THREE_STEP)],
    "Does equalisation help?": list(zip(_names(EQUALISED), _names(B), strict=True)),
}
