"""Write the synthetic files that the manual's commands use, into examples/, replacing any there."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl

from fusion.datasets.synthetic import write_synthetic

folder, random = Path("examples"), np.random.default_rng(0)
shutil.rmtree(folder / "corpus", ignore_errors=True)
write_synthetic(folder / "corpus", subjects=40)
for split in ("dev", "eval"):
    people = [f"{split}{number}" for number in range(30)]
    rows = [
        (claim, who, f"{who}-{take}") for who in people for take in range(8) for claim in people
    ]
    table = pl.DataFrame(rows, ["claim", "subject", "probe"], orient="row")
    genuine = (table["claim"] == table["subject"]).to_numpy()
    table = table.with_columns(
        face=random.normal(3.5 * genuine).round(4), voice=random.normal(2.5 * genuine).round(4)
    )
    table.write_csv(folder / f"{split}.csv")
    side = np.random.default_rng(1)
    spoofs = table.filter(genuine).with_columns(
        probe=pl.col("probe") + "-spoof",
        attack=side.choice(["replay", "synthesis"], genuine.sum()),
        face=pl.col("face") - 3,
    )
    described = pl.concat([table, spoofs], how="diagonal")
    described.with_columns(
        sex=pl.when(pl.col("claim").is_in(people[::2])).then(pl.lit("f")).otherwise(pl.lit("m")),
        duration=side.uniform(2, 20, len(described)).round(1),
    ).write_csv(folder / f"{split}_attacks.csv")
plain = {"separator": " ", "include_header": False}
for system in ("face", "voice"):
    table.select("claim", "probe", system).write_csv(folder / f"{system}.txt", **plain)
labels = pl.Series("label", np.where(genuine, "target", "nontarget"))
table.select("claim", "probe", labels).write_csv(folder / "key.txt", **plain)

(folder / "vectors").mkdir(exist_ok=True)
names = [f"id{1000 + i // 8}/video{i % 4}/{i:05}.wav" for i in range(60 * 8)]
vectors = 1 + random.normal(size=(60, 64)).repeat(8, 0) + 1.5 * random.normal(size=(len(names), 64))
np.savez(folder / "vectors/ecapa.npz", **dict(zip(names, vectors, strict=True)))
pairs = [(a, b) for i, a in enumerate(names[:160]) for b in names[i + 1 : 160][:12]]
(folder / "pairs.txt").write_text("".join(f"{int(a[:6] == b[:6])} {a} {b}\n" for a, b in pairs))
