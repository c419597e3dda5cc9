"""What a program that has loaded a model calls."""

from collections.abc import Iterator
from dataclasses import replace

import fusion
from benchmarks.harness import Row, timed
from benchmarks.inputs import Bench
from benchmarks.programs import run
from fusion.datasets.corpus import read_corpus
from fusion.datasets.protocol import Evidence

GALLERY = 10_000


def _paths(evidence: Evidence) -> dict:
    return {modality: [sample.path for sample in own] for modality, own in evidence.items()}


def service(bench: Bench) -> Iterator[Row]:
    run(bench, "train", "served", *bench.on_corpus, "report=false")
    loading = timed(lambda: fusion.load(bench.scratch / "served", bench.device))
    system, protocols = loading.result, read_corpus(bench.corpus).split("eval").values()
    people = zip(*(protocol.enrolment.values() for protocol in protocols), strict=False)
    enrolled = [system.enrol(**_paths({m: s for e in own for m, s in e.items()})) for own in people]
    probe = _paths({m: s for protocol in protocols for m, s in protocol.probes[0].items()})
    yield Row("fusion.load", loading)
    yield Row("verify", verifying := timed(lambda: system.verify(enrolled[0], **probe)))

    copies = (enrolled[number % len(enrolled)] for number in range(GALLERY))
    gallery = {
        number: replace(template, models={n: m.clone() for n, m in template.models.items()})
        for number, template in enumerate(copies)
    }
    work = f"identify among {GALLERY:,} templates"
    yield Row(f"{work}, first call", timed(lambda: system.identify(gallery, **probe), repeat=False))
    again = timed(lambda: system.identify(gallery, **probe))
    yield Row(work, again, remark=f"{again.seconds / verifying.seconds:.1f} × verify")
    for suffix in ("pt2", "onnx"):
        path = bench.scratch / f"fusion.{suffix}"
        yield Row(f"export, .{suffix}", timed(lambda p=path: system.export(p), repeat=False))


BENCHMARKS = (service,)
