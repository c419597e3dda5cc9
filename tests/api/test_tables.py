def test_table_1_takes_a_single_duration(corpus, programs, monkeypatch):
    monkeypatch.setattr("fusion.cli.tables.RECIPES", [])
    quick = "fusion=one_step", "f1=weighting"
    run = programs.train(
        f"data.root={corpus}", "experiment=tables", "tables.probe_seconds=5", *quick
    )
    assert "fused, 5 s" in (run / "tables.md").read_text("utf-8")
