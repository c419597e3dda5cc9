"""A synthetic list the size of VoxCeleb1-E, beside plain NumPy."""

from collections.abc import Iterator

import numpy as np
import torch

import fusion
from benchmarks.harness import Row, timed
from benchmarks.inputs import Bench
from benchmarks.programs import run

PEOPLE, VECTORS, PAIRS, COHORT, SIZE, TOP = 1250, 145_000, 580_000, 6000, 256, 300
BLOCK = 2000


def synthetic_list() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The vectors, their people, the pairs' row numbers, and a vector for each of the cohort."""
    random = np.random.default_rng(0)
    people = np.arange(VECTORS) * PEOPLE // VECTORS
    centres = random.standard_normal((PEOPLE + COHORT, SIZE), np.float32) + 0.3
    vectors = centres[people] + 2 * random.standard_normal((VECTORS, SIZE), np.float32)
    first, near = np.arange(PAIRS) % VECTORS, random.integers(1, 20, PAIRS)
    second = np.where(
        random.random(PAIRS) < 0.5, first - near, random.integers(VECTORS, size=PAIRS)
    )
    return vectors, people, np.stack([first, second % VECTORS], 1), centres[PEOPLE:]


def numpy_as_norm(vectors: np.ndarray, pairs: np.ndarray, cohort: np.ndarray) -> np.ndarray:
    """For each side of the list in turn, by sorting, as WeSpeaker does, but with no Python loop."""
    vectors, cohort = vectors - cohort.mean(0), cohort - cohort.mean(0)
    vectors, cohort = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors, cohort))
    scores, z_scores = (vectors[pairs[:, 0]] * vectors[pairs[:, 1]]).sum(1), []
    for side in pairs.T:
        used, position = np.unique(side, return_inverse=True)
        blocks = np.array_split(vectors[used], len(used) // BLOCK)
        top = np.concatenate([np.sort(block @ cohort.T)[:, -TOP:].copy() for block in blocks])
        z_scores.append((scores - top.mean(1)[position]) / top.std(1)[position])
    return np.mean(z_scores, 0)


def pair_list(bench: Bench) -> Iterator[Row]:
    vectors, people, pairs, cohort = synthetic_list()

    def score() -> np.ndarray:
        given, others = (torch.from_numpy(x).to(bench.device) for x in (vectors, cohort))
        return fusion.BackEnd().fit(others, range(COHORT))(given, pairs).cpu().numpy()

    ours, peer = timed(score), timed(lambda: numpy_as_norm(vectors, pairs, cohort))
    agreement = f"Scores within {np.abs(ours.result - peer.result).max():.1g}"
    yield Row("AS-norm of 580,000 synthetic pairs", ours, peer, agreement)

    names = [f"id{person:05}/video/{number:06}" for number, person in enumerate(people)]
    others = {f"id{PEOPLE + number:05}/video/0": vector for number, vector in enumerate(cohort)}
    (root := bench.scratch / "vectors").mkdir()
    np.savez(root / "synthetic.npz", **dict(zip(names, vectors, strict=True)), **others)
    lines = (f"{int(people[a] == people[b])} {names[a]} {names[b]}\n" for a, b in pairs)
    (root / "pairs.txt").write_text("".join(lines))
    arguments = f"data.root={root}", f"data.pairs={root}/pairs.txt"
    yield Row("The same through evaluate.py", run(bench, "evaluate", "pairs", *arguments))


BENCHMARKS = (pair_list,)
