"""The fusion suite: eleven tasks on public scores, each as several pairs of dev and eval trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import fusion
from benchmarks.inputs import Bench, dataset_of
from fusion.splits import halve
from fusion.trials import SPOOF, Trials

#: How often the people are dealt into halves. Sets with few errors need more deals to be steady.
VOXCELEB_DEALS, FACE_FINGER_DEALS, BSSR1_DEALS = 3, 5, 10

Split = tuple[Trials, Trials]


@dataclass(frozen=True)
class Task:
    name: str
    splits: list[Split]


def tasks(bench: Bench) -> Iterator[Task]:
    scores = bench.data / "scores"
    dev, test = (fusion.read_trials(scores / f"sasv/{split}.csv.gz") for split in ("dev", "eval"))
    yield task("SASV: ecapa, aasist", [(dev, test)], "ecapa", "aasist")
    yield task("SASV: all three", [(dev, test)], "*")
    bona_fide = dev.take(dev.labels != SPOOF), test.take(test.labels != SPOOF)
    yield task("SASV without spoofs", [bona_fide], "ecapa", "asv2019")

    splits = halves(fusion.read_trials(scores / "voxceleb1_o/all.csv.gz"), VOXCELEB_DEALS)
    yield task("VoxCeleb: all seven", splits, "*")
    yield task("VoxCeleb: six", splits, "ivector_*", "det_*")

    yield task("face_finger", face_finger(bench), "*")

    matrices = sorted(scores.glob("bssr1/*.csv.gz"))
    splits = halves(fusion.read_trials(matrices, missing={"face-C": -1}), BSSR1_DEALS)
    yield task("BSSR1: all four", splits, "*")
    yield task("BSSR1: two faces", splits, "face-*")
    yield task("BSSR1: face-G, finger-left", splits, "face-G", "finger-left")

    voices = dataset_of(bench, *bench.on_corpus, "matchers=[spectral,prosody]").splits
    splits = [(voices["dev"], voices["eval"]), (voices["eval"], voices["dev"])]
    yield task("librispeech_orl: voice", splits, "*")
    yield task("librispeech_orl: prosody", splits, "prosody.*")


def face_finger(bench: Bench) -> list[Split]:
    """With the quality measures, which the suite's own task leaves out."""
    trials = fusion.read_trials(bench.data / "scores/face_finger/all.csv.gz")
    return halves(trials, FACE_FINGER_DEALS)


def halves(trials: Trials, deals: int) -> list[Split]:
    """Each half of the people is eval in turn."""
    dealt = [halve(trials, seed) for seed in range(deals)]
    return [split for first, second in dealt for split in ((first, second), (second, first))]


def task(name: str, splits: Sequence[Split], *patterns: str) -> Task:
    def chosen(trials: Trials) -> Trials:
        names = [n for n in trials.names if any(fnmatchcase(n, pattern) for pattern in patterns)]
        trials = replace(trials, names=names, scores=trials.columns(names), quality={})
        return trials.take(~trials.scores.isnan().any(1))  # Few peers take a missing score.

    return Task(name, [(chosen(dev), chosen(test)) for dev, test in splits])
