"""Real speaker and face networks as encoders, beside our own matchers and fused with them."""

import torch

import fusion
from benchmarks.accuracy import scores_of
from benchmarks.encoders_networks import export_ge2e
from benchmarks.inputs import Bench, dataset_of, on_real_data, parser_for
from fusion.report.grid import Grid, percent

PLAIN = "back_end.centre=false", "back_end.whiten=0", "back_end.top=0"
FACE_SEEDS = range(4)


def eers(bench: Bench, systems: dict[str, tuple[str, list[str]]]) -> dict[str, dict]:
    """For each split, the measures of each title's score under its overrides."""
    scores: dict[str, dict[str, torch.Tensor]] = {"dev": {}, "eval": {}}
    for title, (name, overrides) in systems.items():
        dataset = dataset_of(bench, *overrides)
        for split, found in scores_of(bench, dataset, overrides).items():
            scores[split][title] = found[name]
    return {s: fusion.summarise(dataset.splits[s], scores[s]).measures for s in scores}


def voices(bench: Bench, probes: str = "whole probes", *cropping: str) -> Grid:
    data = [f"data.root={bench.corpus}", *cropping]
    encoder = [*data, f"matchers.voice_encoder.model={export_ge2e(bench.scratch / 'ge2e.onnx')}"]
    everything = [*encoder, "matchers=[spectral,prosody,voice_encoder]"]
    plain = [*encoder, "matchers=[voice_encoder]", "quality=false", *PLAIN]
    found = eers(bench, {
        "GE2E, plain cosine": ("voice_encoder", plain),
        "GE2E, back end": ("voice_encoder", everything),
        "spectral": ("spectral", everything),
        "spectral and prosody": ("fused", [*data, "matchers=[spectral,prosody]"]),
        "All three": ("fused", everything),
    })  # fmt: skip
    rows = [
        [title, percent(found["dev"][title]["eer"]), percent(test["eer"], test["eer_interval"])]
        for title, test in found["eval"].items()
    ]
    back_end = dataset_of(bench, *everything).matching.matchers["voice_encoder"].back_end
    note = f"Dev chose {back_end.description()}."
    return Grid(f"EER % on librispeech_orl, {probes}", ["System", "Dev", "Eval"], rows, note)


def short_voices(bench: Bench) -> Grid:
    return voices(bench, "probes of 3 s", "data.probe_seconds=3")


def faces(bench: Bench) -> Grid:
    runs = []
    for seed in FACE_SEEDS:
        both = [
            f"data.root={bench.data / 'caltech'}", f"seed={seed}", "matchers=[face,face_encoder]",
            "matchers.face_encoder.model={_target_:benchmarks.encoders_networks.DlibResNet}",
            "matchers.face_encoder.input=sface",
        ]  # fmt: skip
        systems = {
            "dlib, plain cosine": ("face_encoder", [*both, *PLAIN]),
            "dlib, back end": ("face_encoder", both),
            "face": ("face", both),
            "Both": ("fused", both),
        }
        runs.append(eers(bench, systems)["eval"])
    rows = [[title, *(percent(run[title]["eer"]) for run in runs)] for title in runs[0]]
    return Grid("Eval EER % on caltech", ["System", *(f"Seed {n}" for n in FACE_SEEDS)], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=["voices", "short_voices", "faces"])
    with on_real_data(parser) as (bench, arguments):
        for table in (voices, short_voices, faces):
            if arguments.only in (None, table.__name__):
                print(table(bench).markdown(), flush=True)


if __name__ == "__main__":
    main()
