"""The defaults on librispeech_orl, on less of it, and without each addition to the paper's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

import fusion
from benchmarks.inputs import Bench, dataset_of, on_real_data, parser_for
from fusion.cli.build import build_model
from fusion.datasets.chimeric import pair_trials
from fusion.datasets.protocol import Protocol
from fusion.evaluation.experiment import train
from fusion.evaluation.results import fused_outcome
from fusion.frontends import VOICE
from fusion.report.grid import Grid, number, percent
from fusion.training.dataset import Dataset

SEEDS = range(3)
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
    "C by rule, not 1": ("svm.C=1",),
    "Quality": ("quality=false",),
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


def headline(bench: Bench) -> Grid:
    runs = []
    for seed in SEEDS:
        dataset = dataset_of(bench, *(own := [*bench.on_corpus, f"seed={seed}"]))
        systems = scores_of(bench, dataset, own)["eval"]
        systems["logistic"] = scores_of(bench, dataset, [*own, *LOGISTIC])["eval"]["fused"]
        runs.append(fusion.summarise(dataset.splits["eval"], systems).measures)
    rows = []
    for system in ("fused", "logistic", "spectral", "prosody", "face"):
        errors = [run[system]["eer"] for run in runs]
        rows.append([system, percent(float(np.mean(errors))), ", ".join(map(percent, errors))])
    return Grid("librispeech_orl on eval", ["System", "EER %", "By seed"], rows)


def two_seconds(protocol: Protocol) -> Protocol:
    probes = [
        {m: [replace(s, seconds=2) if m == VOICE else s for s in own] for m, own in probe.items()}
        for probe in protocol.probes
    ]
    return replace(protocol, probes=probes)


def one_sample(protocol: Protocol) -> Protocol:
    people = protocol.enrolment
    return replace(
        protocol, enrolment={c: {m: s[:1] for m, s in people[c].items()} for c in people}
    )


@torch.no_grad()
def conditions(bench: Bench) -> Grid:
    """Models that were trained on the full recordings, tried on less."""
    changes = {"Full": replace, "Two-second probes": two_seconds, "One sample": one_sample}
    rows = []
    for system, matchers in (("Voice", "spectral,prosody"), ("Both", "spectral,prosody,face")):
        dataset = dataset_of(bench, *(own := [*bench.on_corpus, f"matchers=[{matchers}]"]))
        settings = (bench.settings(*own, f"quality={on}") for on in ("true", "false"))
        models = [train(build_model(one), dataset).system.fusion for one in settings]
        for condition, change in changes.items():
            protocols = {n: change(p) for n, p in dataset.matching.corpus.split("eval").items()}
            dataset.matching.store.prepare(s for p in protocols.values() for s in p.samples)
            parts = dataset.matching.score(protocols)
            trials = pair_trials(parts, len(dataset.splits["eval"]), 0, in_folds=False)
            found = [fused_outcome(m, trials, m.decide(trials), 0).summary for m in models]
            cells = zip(*(_cells(summary.measures["fused"]) for summary in found), strict=True)
            rows.append([system, condition, *("{} ({})".format(*pair) for pair in cells)])
    header = ["System", "Eval", "EER %", "FAR %", "FRR %", "Cllr − minimum"]
    return Grid("By condition", header, rows, "In brackets: quality=false.")


def _cells(found: dict) -> list[str]:
    rates = (percent(found[key]) for key in ("eer", "far", "frr"))
    return [*rates, number(found["cllr"] - found["min_cllr"])]


def sasv(bench: Bench, columns: str) -> list[str]:
    files = [f"data.{split}={bench.data}/scores/sasv/{split}.csv.gz" for split in ("dev", "eval")]
    return [*files, f"data.columns={columns}"]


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
    parser.add_argument("--only", choices=["headline", "conditions", "ablation"], nargs="+")
    with on_real_data(parser) as (bench, arguments):
        for table in (headline, conditions, ablation):
            if not arguments.only or table.__name__ in arguments.only:
                print(table(bench).markdown(), flush=True)


if __name__ == "__main__":
    main()
