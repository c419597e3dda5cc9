"""Trials between samples, on synthetic vectors, recordings and Kaldi's folders."""

import shutil
import struct
from itertools import product

import numpy as np
import pytest
import soundfile
import torch

import fusion

SIZE = 24


def vectors_of(people, first=0, videos=3, clips=2):
    """All lie off the origin, and videos differ mostly along a few axes."""
    shared, random = np.random.default_rng(0), np.random.default_rng(first + 1)
    offset, axes = 2 * shared.normal(size=SIZE), shared.normal(size=(3, SIZE))
    found = {}
    for person in range(first, first + people):
        centre = offset + random.normal(size=SIZE)
        for video in range(videos):
            session = centre + 0.7 * random.normal(size=3) @ axes
            for clip in range(clips):
                name = f"id1{person:04}/vid-AbCdEf{video}/{clip:05}"
                found[name] = (session + 0.6 * random.normal(size=SIZE)).astype(np.float32)
    return found


TESTED, OTHERS = vectors_of(20), vectors_of(320, first=100)


def pairs_of(vectors):
    names = list(vectors)
    pairs = [(a, b) for i, a in enumerate(names) for b in names[i + 2 : i + 14 : 2]]
    return [(int(a[:7] == b[:7]), a, b) for a, b in pairs]


PAIRS = pairs_of(TESTED)


def write_pairs(path, pairs=PAIRS):
    path.write_text("".join(f"{y} {a}.wav {b}.wav\n" for y, a, b in pairs))


def write_corpus(root, vectors):
    root.mkdir()
    np.savez(root / "ecapa.npz", **{f"{name}.wav": vector for name, vector in vectors.items()})
    write_pairs(root.parent / "pairs.txt")


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def as_norm(top=300):
    """As WeSpeaker's recipe does it, in float64."""
    others = np.array(list(OTHERS.values()), np.float64)
    mean = others.mean(0)
    cohort = unit(others.reshape(320, -1, SIZE).mean(1) - mean)
    scores = []
    for _, *names in PAIRS:
        a, b = (unit(TESTED[name] - mean) for name in names)
        best = [np.sort(cohort @ side)[-top:] for side in (a, b)]
        scores.append(np.mean([(a @ b - own.mean()) / own.std() for own in best]))
    return scores


def cosines():
    return [unit(TESTED[a]) @ unit(TESTED[b]) for _, a, b in PAIRS]


def test_one_command_gives_as_norm_eer_and_min_dcf(programs, tmp_path, capsys):
    write_corpus(tmp_path / "all", TESTED | OTHERS)
    arguments = "data.root=all", "data.pairs=pairs.txt"
    run = programs.evaluate(*arguments)
    assert run.table()["ecapa"].to_list() == pytest.approx(as_norm(), abs=1e-4)
    assert run.measure("ecapa") == fusion.eer(as_norm(), [y for y, *_ in PAIRS])
    assert f"{run.measure('ecapa', 'min_dcf'):.2f}" in capsys.readouterr().out
    assert run.json("summary")["resampled"]["eval"] == "people"
    assert run.table().row(0)[:2] == ("id10000", f"{PAIRS[0][1]}.wav")
    fewer = programs.evaluate(*arguments, "back_end.top=20")
    assert fewer.table()["ecapa"].to_list() == pytest.approx(as_norm(20), abs=1e-4)


def test_dev_pairs_of_unlisted_people_choose_the_back_end(programs, tmp_path):
    write_corpus(tmp_path / "all", TESTED | OTHERS)
    run = programs.train("data.root=all", "data.pairs=pairs.txt")
    assert len(run.table()) == len(PAIRS) and "160 people in no list" in run.notes()
    assert "whitening" in run.notes() and "which dev trials chose" in run.notes()
    assert run.measure("ecapa") < 0.5 * fusion.eer(cosines(), [y for y, *_ in PAIRS])
    assert programs.evaluate(f"model={run}").table().equals(run.table())
    for name in PAIRS[0][1:]:
        np.save(tmp_path / f"{name[-7]}.npy", TESTED[name])
    system = fusion.load(run)
    verdict = system.verify(system.enrol(ecapa=tmp_path / "0.npy"), ecapa=tmp_path / "1.npy")
    assert verdict.llr == pytest.approx(run.table()["fused"][0], abs=1e-3)


def test_a_dev_list_and_people_of_both_lists(programs, tmp_path):
    write_corpus(tmp_path / "all", TESTED | OTHERS)
    write_pairs(tmp_path / "dev.txt", dev := pairs_of(vectors_of(20, first=100)))
    run = programs.train("data.root=all", "data.pairs={dev:dev.txt,eval:pairs.txt}")
    assert run.json("summary")["accounting"]["dev"]["trials"] == len(dev)
    assert "trained on 300 background" in run.notes() and "optimistic" not in run.notes()
    again = programs.evaluate(f"model={run}", "data.root=all", "data.pairs=dev.txt")
    assert "20 people of eval were trained on" in again.notes()


def test_with_nobody_else_every_pair_is_cross_validated(programs, tmp_path):
    write_corpus(tmp_path / "all", TESTED)
    run = programs.train("data.root=all", "data.pairs=pairs.txt")
    assert run.table()["ecapa"].to_list() == pytest.approx(cosines(), abs=1e-6)
    assert run.table()["fused"].null_count() == 0 and "cross-validation by people" in run.notes()


def test_people_are_linked_by_the_list_where_names_say_nothing(programs, tmp_path):
    numbers = {name: f"u{number}" for number, name in enumerate(TESTED)}
    (tmp_path / "all").mkdir()
    np.savez(tmp_path / "all/ecapa.npz", **{numbers[name]: v for name, v in TESTED.items()})
    write_pairs(tmp_path / "pairs.txt", [(y, numbers[a], numbers[b]) for y, a, b in PAIRS])
    table = programs.evaluate("data.root=all", "data.pairs=pairs.txt").table()
    assert table["ecapa"].to_list() == pytest.approx(cosines(), abs=1e-6)
    assert (table["claim"] == table["subject"]).to_list() == [bool(y) for y, *_ in PAIRS]
    assert "nothing says whose u0 is" in programs.error("train", "data.root=all")


@pytest.mark.parametrize(
    ("line", "cause"),
    [("1 id10000/gone/00000.wav 00001.wav", "fits several"), ("1 a.wav b.wav", "2 of its 2 names")],
)
def test_a_name_must_be_of_one_sample(line, cause, programs, tmp_path):
    write_corpus(tmp_path / "all", TESTED)
    (tmp_path / "pairs.txt").write_text(line + "\n")
    assert cause in programs.error("evaluate", "data.root=all", "data.pairs=pairs.txt")


@pytest.mark.parametrize("form", ["text", "binary", "scp"])
def test_kaldis_vectors_and_trials(form, programs, tmp_path):
    (folder := tmp_path / "data/test").mkdir(parents=True)
    (tmp_path / "exp").mkdir()
    ark, scp = b"", ""
    for name, vector in TESTED.items():
        ark += (key := name.replace("/", "-")).encode() + b" "
        scp += f"{key} exp/xvector.1.ark:{len(ark)}\n"
        text = f" [ {' '.join(map(str, vector))} ]\n".encode()
        ark += text if form == "text" else b"\0BFV \4" + struct.pack("<i", SIZE) + vector.tobytes()
    (tmp_path / "exp/xvector.1.ark" if form == "scp" else folder / "xvector.ark").write_bytes(ark)
    if form == "scp":
        (folder / "xvector.scp").write_text(scp)
    (folder / "utt2spk").write_text("".join(f"{n.replace('/', '-')} {n[:7]}\n" for n in TESTED))
    trials = (f"{a} {b} {'non' * (1 - y)}target\n".replace("/", "-") for y, a, b in PAIRS)
    (folder / "trials").write_text("".join(trials))
    run = programs.evaluate("data.root=data/test", "data.pairs=data/test/trials")
    assert run.table()["xvector"].to_list() == pytest.approx(cosines(), abs=1e-6)
    assert "trial lists" not in run.notes()
    assert programs.train("data.root=data/test").table()["probe"].n_unique() == 10 * 4


def recordings(corpus, people):
    return [path for path in sorted(corpus.glob("voice/*/*.wav")) if path.parent.name in people]


def test_voxcelebs_tree_and_kaldis_segments_give_the_same_scores(
    programs, corpus, corpus_run, tmp_path
):
    (kaldi := tmp_path / "kaldi").mkdir()
    names, lines = [], {"wav.scp": "", "segments": "", "utt2spk": ""}
    for number, person in enumerate(["p011", "p013", "p015"]):
        sounds = [soundfile.read(path)[0] for path in recordings(corpus, [person])[:3]]
        soundfile.write(kaldi / f"{person}.wav", np.concatenate(sounds), 8000)
        lines["wav.scp"] += f"{person} {person}.wav\n"
        ends = np.cumsum([0, *map(len, sounds)]) / 8000
        for clip, sound in enumerate(sounds):
            names.append(name := f"id1000{number}/video{clip}/00001")
            (path := tmp_path / f"vox/wav/{name}.wav").parent.mkdir(parents=True)
            soundfile.write(path, sound, 8000)
            lines["segments"] += (
                f"{name.replace('/', '-')} {person} {ends[clip]} {ends[clip + 1]}\n"
            )
            lines["utt2spk"] += f"{name.replace('/', '-')} {name[:7]}\n"
    for name, text in lines.items():
        (kaldi / name).write_text(text)
    pairs = [(int(a[:7] == b[:7]), a, b) for a, b in product(names, names) if a < b]
    write_pairs(tmp_path / "pairs.txt", pairs)
    tree, cut = (
        programs.evaluate(f"model={corpus_run}", f"data.root={root}", "data.pairs=pairs.txt")
        for root in ("vox", "kaldi")
    )
    assert tree.table()["spectral"].to_list() == pytest.approx(cut.table()["spectral"], abs=1e-3)
    system, (_, a, b) = fusion.load(corpus_run), pairs[5]
    template = system.enrol(voice=tmp_path / f"vox/wav/{a}.wav")
    verdict = system.verify(template, voice=tmp_path / f"vox/wav/{b}.wav")
    assert verdict.llr == pytest.approx(tree.table()["fused"][5], abs=1e-3)


def test_lfws_tree_and_pairs_train(programs, corpus, tmp_path):
    people = [f"Name_{a}{b}" for a, b in product("abcdef", repeat=2)]
    for person, folder in zip(people, sorted(corpus.glob("face/*")), strict=True):
        (tmp_path / "lfw" / person).mkdir(parents=True)
        for number, path in enumerate(sorted(folder.iterdir())[:4], 1):
            shutil.copy(path, tmp_path / "lfw" / person / f"{person}_{number:04}.png")
    lines = [
        f"{a}\t1\t{n}\n{a}\t{n}\t{b}\t1\n"
        for a, b in zip(people[:11], people[1:], strict=False)
        for n in (2, 3)
    ]
    (tmp_path / "pairs.txt").write_text("1\t22\n" + "".join(lines))
    run = programs.train("data.root=lfw", "data.pairs=pairs.txt")
    assert run.measure(key="genuine_trials") == 22 and "12 people in no list" in run.notes()
    system, trial = fusion.load(run), run.table().row(1, named=True)
    assert (trial["model"], trial["probe"]) == ("Name_aa_0002", "Name_ab/Name_ab_0001.png")
    template = system.enrol(face=tmp_path / "lfw/Name_aa/Name_aa_0002.png")
    verdict = system.verify(template, face=tmp_path / "lfw" / trial["probe"])
    assert verdict.llr == pytest.approx(trial["fused"], abs=1e-3)


def test_a_command_in_an_scp_is_never_run(programs, tmp_path):
    (tmp_path / "kaldi").mkdir()
    (tmp_path / "kaldi/wav.scp").write_text(f"u1 touch {tmp_path}/ran |\n")
    assert "wav.scp: line 1: it is a command" in programs.error("train", "data.root=kaldi")
    assert not (tmp_path / "ran").exists()


def test_gradients_pass_through_the_back_end_and_whitening_whitens(device):
    others = torch.from_numpy(np.array(list(OTHERS.values()))).to(device)
    back_end = fusion.BackEnd(whiten=0.999).to(device).fit(others, [name[:7] for name in OTHERS])
    within = others - others.view(320, -1, SIZE).mean(1).repeat_interleave(6, 0)
    white = within - within @ back_end.nuisance.T @ back_end.nuisance
    assert torch.linalg.cond(within.T @ within) > 10 > 1.05 > torch.linalg.cond(white.T @ white)
    vectors = others[:30].clone().requires_grad_()
    pairs = torch.stack([torch.arange(15, device=device), torch.arange(15, 30, device=device)], 1)
    (scores := back_end(vectors, pairs)).sum().backward()
    assert all(t.grad.abs().sum() > 0 for t in (vectors, back_end.mean, back_end.nuisance))
    with torch.no_grad():
        assert torch.allclose(back_end(vectors)[pairs[:, 0], pairs[:, 1]], scores, atol=1e-4)
