"""`trials.csv`: which probes to try against which claims."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch

from fusion.datasets.manifest import channel_number
from fusion.datasets.protocol import Protocol, samples_of
from fusion.errors import InputError, blaming
from fusion.io.scores.file import layout_for
from fusion.io.scores.headers import is_known
from fusion.io.scores.reading import Reading
from fusion.io.spreadsheets import as_text
from fusion.io.table import LINE, Table

NO_TRIALS = "it lists no trials; remove it to try all against all"


def restrict[Key](protocols: dict[Key, Protocol], path: Path) -> dict[Key, Protocol]:
    """The protocols with the listed trials alone. One that the list never names keeps all."""
    table = Table(path, lambda name: is_known(name) or name == "path")
    with blaming(path):
        if not (blocks := list(table.blocks())):
            raise InputError(NO_TRIALS)
        reading = Reading(is_key=True)
        names = layout_for(table, blocks[0], reading).columns
        names = ["probe" if name.lower() == "path" else name for name in names]
        if not {"claim", "probe"} <= set(names):
            raise InputError("it needs the columns claim and probe")
    places: dict[tuple[str, int | None], dict[object, tuple[Key, int]]] = defaultdict(dict)
    for key, protocol in protocols.items():
        for number, probe in enumerate(protocol.probes):
            for sample in (samples[0] for samples in probe.values()):
                occasion = (key, samples_of(probe)[0].subject, sample.session, sample.stem)
                for alias in (*sample.aliases, sample.label):
                    for channel in (None, sample.channel or 0):
                        places[alias, channel].setdefault(occasion, (key, number))
    claims = {key: {c: i for i, c in enumerate(p.enrolment)} for key, p in protocols.items()}
    pairs: dict[Key, dict[tuple[int, int], None]] = defaultdict(dict)
    for block in blocks:
        wanted = [name for name in ("claim", "probe", "side") if name in names]
        columns = [as_text(block[str(names.index(name))]).fill_null("") for name in wanted]
        for line, claim, probe, *side in zip(block[LINE], *columns, strict=True):
            with blaming(f"{path}: line {line}"):
                found = places.get((probe.replace("\\", "/"), channel_number("".join(side))), {})
                tried = [(key, number) for key, number in found.values() if claim in claims[key]]
                if not found:
                    raise InputError(f"'{probe}' is not a probe of the corpus")
                if not tried:
                    raise InputError(f"'{claim}' is not enrolled in the split of the probe {probe}")
                if len(tried) > 1:
                    raise InputError(f"'{probe}' fits several probes; give its path or channel")
            key, number = tried[0]
            pairs[key][number, claims[key][claim]] = None
    if not pairs:
        raise InputError(f"{path}: {NO_TRIALS}")
    return protocols | {
        key: replace(protocols[key], listed=torch.tensor(list(listed), device="cpu"))
        for key, listed in pairs.items()
    }
