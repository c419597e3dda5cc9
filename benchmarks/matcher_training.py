"""Whether training the matchers through the fused loss helps people whom they never saw."""

import torch

import fusion
from benchmarks.inputs import Bench, dataset_of, on_real_data, parser_for
from fusion.cli.build import build_model
from fusion.evaluation.experiment import train
from fusion.report.grid import Grid, number, percent

STEPS = 30
#: The corpus, and the matcher if not the defaults.
CASES = {
    "librispeech_orl, defaults": ("librispeech_orl", None),
    "librispeech_orl, spectral alone": ("librispeech_orl", "spectral"),
    "librispeech_orl, spectral_paper alone": ("librispeech_orl", "spectral_paper"),
    "librispeech_orl, face_paper alone": ("librispeech_orl", "face_paper"),
    "caltech, defaults": ("caltech", None),
}


def row(bench: Bench, case: str) -> list[str]:
    folder, matcher = CASES[case]
    overrides = [f"data.root={bench.data / folder}"]
    overrides += [f"matchers=[{matcher}]", "fusion=one_step"] if matcher else []
    model, systems = build_model(bench.settings(*overrides)), {}
    for name, change in (("without", ()), ("with", (f"finetune.matcher_steps={STEPS}",))):
        dataset = dataset_of(bench, *overrides, *change)
        system = train(model, dataset).system
        with torch.no_grad():
            systems[name] = system.fusion.decide(dataset.splits["eval"]).steps["fused"]
    print(f"{case}:", *(note for note in dataset.notes if "ine-tun" in note), flush=True)
    summary = fusion.summarise(dataset.splits["eval"], systems)
    gain, measures = summary.difference("without", "with"), summary.measures
    return [
        case,
        *(percent(measures[name]["eer"]) for name in systems),
        percent(gain["difference"], gain["interval"]),
        *(number(measures[name]["cllr"]) for name in systems),
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    with on_real_data(parser) as (bench, arguments):
        rows = [row(bench, case) for case in CASES if arguments.only in case]
    header = ["Case", "EER % without", "With", "Points gained", "Cllr without", "With"]
    print(Grid("Training through the matchers, on eval", header, rows).markdown())


if __name__ == "__main__":
    main()
