import json
import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from fusion.cli import main as cli
from fusion.datasets.synthetic import write_synthetic
from fusion.frontends.recordings import import_torchaudio
from tests.support import score_table

# Each of pytest-xdist's processes has one core, as have the programs that it starts.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40,
    report_multiple_bugs=False, suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    """The default device is `meta`, so a tensor made without its input's device is an error."""
    import_torchaudio()  # Or its constants would be made on `meta`.
    with torch.device("meta"):
        yield torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FUSION_DATA"):
        pytest.skip("FUSION_DATA does not name the folder of real data")
    return Path(os.environ["FUSION_DATA"]).absolute()


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    write_synthetic(root := tmp_path_factory.mktemp("corpus"), subjects=36)
    return root


class Programs:
    """Runs the two programs in this process. A user error is raised as SystemExit."""

    def __init__(self, folder, cache):
        self.folder, self.cache, self.count = folder, cache, 0

    def _run(self, program, arguments):
        self.count += 1
        usual = {"output": self.folder / f"run{self.count}", "cache": self.cache, "report": "false"}
        usual |= {"bootstrap": 100}
        given = dict(str(argument).partition("=")[::2] for argument in arguments)
        line = [*map(str, arguments), *(f"{k}={v}" for k, v in usual.items() if k not in given)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [f"{program.__name__}.py", *line])
            patch.setattr(sys, "path", list(sys.path))
            patch.chdir(self.folder)
            program()
        return Run(self.folder / given.get("output", usual["output"]))

    def train(self, *arguments):
        return self._run(cli.train, arguments)

    def evaluate(self, *arguments):
        return self._run(cli.evaluate, arguments)

    def error(self, program, *arguments):
        with pytest.raises(SystemExit) as caught:
            getattr(self, program)(*arguments)
        assert "\n" not in caught.value.code
        return caught.value.code


class Run(type(Path())):
    def json(self, name):
        return json.loads((self / f"{name}.json").read_text("utf-8"))

    def measure(self, system="fused", key="eer", split="eval"):
        return self.json("metrics")[split][system][key]

    def notes(self):
        return " ".join(self.json("summary")["notes"])

    def table(self, name="scores"):
        import polars as pl

        return pl.read_csv(self / f"{name}.csv", infer_schema_length=None)


@pytest.fixture
def programs(tmp_path, cache):
    return Programs(tmp_path, cache)


@pytest.fixture(scope="session")
def corpus_run(tmp_path_factory, cache, corpus):
    return Programs(tmp_path_factory.mktemp("runs"), cache).train(
        f"data.root={corpus}", "report=true"
    )


@pytest.fixture
def one_blind_step(monkeypatch):
    """Tuning a matcher takes one step and keeps it, whatever held-out people say."""

    def descend(weights, training_loss, held_out_loss, steps, rate):
        with torch.no_grad():
            held_out_loss()
        training_loss(0).backward(inputs=weights)
        for tensor in weights:
            tensor.data -= 0.02 * tensor.grad / tensor.grad.norm()
        return steps

    monkeypatch.setattr("fusion.training.matcher_tuning.descend", descend)


@pytest.fixture
def files(tmp_path):
    """Arguments that train on dev.csv and eval.csv, which have the scores a, b and c."""
    for seed, split in enumerate(("dev", "eval")):
        score_table(seed=seed).write_csv(tmp_path / f"{split}.csv")
    return "data=scores", "data.dev=dev.csv", "data.eval=eval.csv"
