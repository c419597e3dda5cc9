"""The defaults' accuracy on public data, and what each addition to the paper's recipe brings."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

import fusion
from benchmarks.inputs import Bench, dataset_of, parser_for
from fusion.cli.build import build_model
from fusion.evaluation.experiment import train
from fusion.metrics.summary import Summary
from fusion.report.grid import Grid, number, percent
from fusion.tensors import choose_device
from fusion.training.dataset import Dataset

LOGISTIC = "f1=logistic", "f2=logistic"
PAPER_SVM = "svm.kernel=rbf", "svm.C=1", "svm.gamma=null"
#: What is taken away from the defaults, the score that shows it, and how.
CORPUS_ABLATIONS = {
    "Supervectors, with the next three": ("spectral", "matchers=[spectral_paper,prosody,face]"),
    "128 components, not 32": ("spectral", "matchers.spectral.ubm.components=32"),
    "Session compensation": ("spectral", "matchers.spectral.compensate=false"),
    "Spectral S-norm": ("spectral", "matchers.spectral.cohort=false"),
    "Prosodic S-norm": ("prosody", "matchers.prosody.cohort=false"),
    "Features relative to pitch": ("prosody", "matchers.prosody.relative=false"),
    "Shrunk variances": ("prosody", "matchers.prosody.prior_words=0"),
    "Shared-fault discount": ("spectral", "matchers.spectral.robust=false"),
    "Gradient histograms": ("face", "matchers.face.histograms=false"),
    "Lift": ("face", "matchers.face.lift=0"),
    "Misaligned copies": ("face", "matchers.face.augment=false"),
    "The residual": ("face", "matchers.face.residual=false"),
}
FUSION_ABLATIONS = {
    "Monotone kernel, not RBF": ("svm.kernel=rbf",),
    "Self-tuning, not C = 1": ("svm.C=1", "svm.gamma=null"),
}
OPTIONS = {
    "Option: normalizer=impostor": ("normalizer=impostor",),
    "Option: finetune.steps=60": ("finetune.steps=60",),
}


@torch.no_grad()
def scores_of(bench: Bench, dataset: Dataset, overrides: Sequence[str]) -> dict[str, dict]:
    """Every system's scores on each split; dev's are out of fold."""
    trained, test = train(build_model(bench.settings(*overrides)), dataset), dataset.splits["eval"]
    steps = {"dev": trained.held_out.steps, "eval": trained.system.fusion.decide(test).steps}
    return {
        split: dict(zip(trials.names, trials.scores.T, strict=True)) | steps[split]
        for split, trials in dataset.splits.items()
    }


def bssr1_splits(bench: Bench) -> Iterator[Dataset]:
    files = sorted(bench.data.glob("scores/bssr1/*.csv.gz"))
    trials = fusion.read_trials(files, missing={"face-C": -1}).to(bench.device)
    people = trials.ids["claim"].unique(maintain_order=True)
    for seed in range(20):
        dev = people[np.random.default_rng(seed).permutation(len(people))[:258]].implode()
        a, b = (torch.tensor(trials.ids[c].is_in(dev).to_numpy()) for c in ("claim", "subject"))
        yield Dataset({"dev": trials.take(a & b), "eval": trials.take(~a & ~b)})


def sasv(bench: Bench, columns: str) -> list[str]:
    files = [f"data.{split}={bench.data}/scores/sasv/{split}.csv.gz" for split in ("dev", "eval")]
    return [*files, f"data.columns={columns}"]


def against_baselines(bench: Bench, dataset: Dataset, overrides: Sequence[str]) -> Summary:
    systems = scores_of(bench, dataset, overrides)["eval"]
    systems["logistic"] = scores_of(bench, dataset, [*overrides, *LOGISTIC])["eval"]["fused"]
    return fusion.summarise(dataset.splits["eval"], systems)


def headline_row(name: str, runs: list[Summary], singles: Sequence[str]) -> list[str]:
    def mean(system: str, key: str = "eer") -> float:
        return float(np.mean([run.measures[system][key] for run in runs]))

    rivals = "logistic", min(singles, key=mean)
    worse = sum(any(run.difference("fused", r)["interval"][0] > 0 for r in rivals) for run in runs)
    return [
        name,
        *(
            percent(mean(system, key))
            for key in ("eer", "frr_at_far_0.001")
            for system in ("fused", "logistic")
        ),
        ", ".join(f"{single} {100 * mean(single):.2f}" for single in singles),
        number(mean("fused", "cllr") - mean("fused", "min_cllr")),
        f"{worse} of {len(runs)}",
    ]


def headline(bench: Bench) -> Grid:
    seeds = [[*bench.on_corpus, f"seed={seed}"] for seed in range(3)]
    runs = [against_baselines(bench, dataset_of(bench, *own), own) for own in seeds]
    rows = [headline_row("librispeech_orl", runs, ["spectral", "prosody", "face"])]
    for columns in ("[ecapa,aasist]", "[ecapa,aasist,asv2019]"):
        dataset = dataset_of(bench, *(own := sasv(bench, columns)))
        run = against_baselines(bench, dataset, own)
        rows.append(headline_row(f"SASV {columns}", [run], dataset.splits["dev"].names))
    splits = list(bssr1_splits(bench))
    runs = [against_baselines(bench, split, ["data=scores"]) for split in splits]
    rows.append(headline_row("BSSR1", runs, splits[0].splits["dev"].names))
    header = ["Data", "EER %", "Logistic's", "FRR % at FAR 0.1%", "Logistic's", "Single EERs %"]
    return Grid("Defaults on eval", [*header, "Cllr - min", "Significantly worse"], rows)


def ablation(bench: Bench) -> Grid:
    def row(name: str, system: str, base: list[str], added: tuple, removed: tuple) -> list[str]:
        found = []
        for change in (added, removed):
            dataset = dataset_of(bench, *base, *(c for c in change if c.startswith("matchers")))
            found.append(scores_of(bench, dataset, [*base, *change]))
        cells = []
        for split, trials in dataset.splits.items():
            summary = fusion.summarise(
                trials, {"with": found[0][split][system], "without": found[1][split][system]}
            )
            gain = summary.difference("without", "with")
            cells.append(percent(gain["difference"], gain["interval"]))
        return [name, system if base == corpus else "fused, SASV", *cells]

    corpus = bench.on_corpus
    rows = [row(name, own[0], corpus, (), own[1:]) for name, own in CORPUS_ABLATIONS.items()]
    for base in (corpus, sasv(bench, "[ecapa,aasist]")):
        rows += [row(name, "fused", base, (), own) for name, own in FUSION_ABLATIONS.items()]
        rows += [row(name, "fused", base, own, ()) for name, own in OPTIONS.items()]
    everything = (
        "matchers=[spectral_paper,prosody_paper,face_paper]",
        "normalizer=histogram",
        *PAPER_SVM,
    )
    rows.append(row("All the defaults, not the paper's recipe", "fused", corpus, (), everything))
    return Grid("EER points gained", ["Addition", "Score", "Dev", "Eval"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=["headline", "ablation"])
    arguments = parser.parse_args()
    if not arguments.data:
        parser.error("this needs real data: give --data")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data, Path(scratch), choose_device(arguments.device))
        for table in (headline, ablation):
            if arguments.only in (None, table.__name__):
                print(table(bench).markdown(), flush=True)


if __name__ == "__main__":
    main()
