"""Summaries, tables and figures of a folder, and the commands."""

import csv
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.sweep import report
from euler_jax.sweep.reading import Reader
from tests.support import command as fixtures
from tests.support.sweeps import ENV, GREEDY, run, spec, write

command = fixtures.command
LABELS = ["=A1", "$x_", '../a,"b" $\\c$']
GRID = spec(
    agents=[GREEDY | {"label": label, "delta": 0.1 + index / 10} for index, label in enumerate(LABELS)],
    envs=[ENV | {"label": "@one", "seed": 9}, ENV | {"label": "$sample_", "instances": 3}],
    checkpoints=[10, 30],
    runs_per_shard=18,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Filled in two goes, so that every curve's seeds lie in several shards."""
    run(GRID | {"seeds": 2}, out := tmp_path_factory.mktemp("sweep"))
    run(GRID, out)
    return out


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_summary_is_over_seeds_or_over_sampled_instances(folder):
    summary, result = ej.sweep.summary(folder, level=0.9), ej.load(folder)
    assert summary["environment"].values.tolist() == ["@one", "$sample_"]
    assert summary["over"].values.tolist() == ["seed", "instance"]
    assert summary["units"].values.tolist() == [[6, 3]] * 3 and summary["runs"].values.tolist() == [[6, 18]] * 3
    broken = (result["first_violation"].values > 0).sum(axis=2)
    assert broken.any() and summary["broken"].values.tolist() == [[row[0], row[1:].sum()] for row in broken]
    upper = result["upper"]
    for place, (runs, over) in enumerate([(upper[:, 0], "seed"), (upper[:, 1:], "instance")]):
        band = ej.stats.confidence_band(runs, level=0.9, over=over)
        sample = runs.values if over == "seed" else runs.values.mean(axis=2)
        interval = band["low"], band["high"]
        expected = np.stack([sample.mean(axis=1), sample.std(axis=1, ddof=1), *interval], axis=-1)
        assert_allclose(summary["upper"][:, place], expected, rtol=1e-9)


@pytest.mark.slow
def test_a_summary_holds_one_shard_at_a_time(tmp_path):
    run(spec(episodes=20, seeds=16_000, runs_per_shard=2000, checkpoints=list(range(1, 21))), tmp_path)
    tracemalloc.start()
    try:
        assert ej.sweep.summary(tmp_path)["runs"].item() == 16_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16_000 * 20 * 32  # the size of all its curves


@pytest.mark.slow
def test_a_report_is_tidy_and_labels_stay_text(folder, command):
    status, out, _ = command(f"report {folder} --runs --out here")
    assert status == 0 and "Wrote summary.csv, runs.csv, regret.png, table.md, table.tex in here" in out
    names = ["regret.png", "runs.csv", "summary.csv", "table.md", "table.tex"]
    assert sorted(map(str, Path().rglob("*"))) == ["here", *(f"here/{name}" for name in names)]
    result, summary, runs = ej.load(folder), rows("here/summary.csv"), rows("here/runs.csv")
    assert {row["agent"] for row in summary} == {row["agent"] for row in runs} == {f"'{label}" for label in LABELS}
    assert len(runs) == 3 * 4 * 6 * 2 and len(summary) == 3 * 2 * 4 * 2
    for row in runs:
        place = {"agent": row["agent"][1:], "instance": row["instance"][1:], "seed": int(row["seed"])}
        assert float(row["regret"]) == result["regret"].sel(place).sel(episode=int(row["episode"]))
    (row,) = (
        r
        for r in summary
        if (r["agent"], r["environment"], r["curve"], r["episode"]) == ("'=A1", "'@one", "upper", "30")
    )
    assert float(row["mean"]) == pytest.approx(result["upper"].values[0, 0, :, 1].mean(), rel=1e-14)
    assert "already exists" in command(f"report {folder} --out here")[2]


def test_a_reports_table_is_that_of_the_loaded_runs_with_a_sample_pooled(folder):
    text = report.regret_tables(Reader(folder, False), ej.sweep.summary(folder))["table.md"]
    regret = ej.load(folder)["regret"]
    for place, expected in enumerate([ej.stats.table(regret[:, 0]), ej.stats.table(regret[:, 1:], over="instance")], 2):
        found = [line.split("|")[place].strip() for line in text.splitlines()[2:5]]
        assert found == [line.split("|")[2].strip() for line in expected.splitlines()[2:]]
    assert "\n\nMean regret after 30 episodes, with its 95% interval over seeds or instances." in text


def test_the_figure_shows_the_means_under_their_labels(folder):
    summary = ej.sweep.summary(folder)
    (page,) = report.page_rows(3, 2)
    left, right, *_ = report.page(summary, page).axes
    texts = right.get_legend().get_texts()
    assert [text.get_text() for text in texts] == [f"{label} [no guarantee]" for label in LABELS]
    assert not any(text.get_parse_math() for text in (*texts, left.title))
    assert_allclose([line.get_ydata() for line in left.lines], ej.load(folder)["regret"][:, 0].mean("seed"))


def test_curves_with_no_run_or_no_regret_can_be_drawn(tmp_path):
    run(spec(agents=[GREEDY | {"delta": [0.1, 0.2, 0.3]}], runs_per_shard=12), tmp_path, shard="0/2")
    with pytest.warns(UserWarning, match="incomplete"):
        summary = ej.sweep.summary(tmp_path, partial=True)
    summary["regret"][1] = 0
    figure = report.page(summary, next(report.page_rows(3, 1)))
    figure.draw_without_rendering()
    caption = figure.axes[1].get_legend().get_title().get_text()
    assert caption == "mean of 0 to 6 seeds, 95% confidence band\nfrom an incomplete sweep"
    labels = [text.get_text().replace("\n", " ") for text in figure.axes[1].get_legend().get_texts()]
    assert [label.endswith("[no finished run]") for label in labels] == [False, False, True]


@pytest.mark.slow
def test_a_report_gives_stopping_times_with_runs_that_never_stopped_censored(command):
    """With its bonus EULER certifies nothing in 30 episodes. With almost none, it soon does."""
    run(spec(agents=[GREEDY | {"bonus_scale": [0.001, 1]}], stop_at=1, seeds=7, record=["simple_regret"]), "out")
    assert command("report out --runs --out here")[0] == 0
    times = np.sort(ej.load("out")["stopped_at"].values[:, 0])
    assert np.isfinite(times[0]).all() and np.isinf(times[1]).all()
    found = pd.read_csv("here/stopping.csv")[["stopped", "median", "low", "high"]].values.tolist()
    assert found == [[1, times[0, 3], times[0, 0], times[0, 6]], [0, np.inf, np.inf, np.inf]]
    assert ej.sweep.summary("out")["stopped"].values.tolist() == [[7], [0]]
    assert "simple_regret" in pd.read_csv("here/summary.csv")["curve"].values
    assert set(pd.read_csv("here/runs.csv")["stopped_at"]) == set(times.flat)
    assert "until a run stops at accuracy 1" in Path("here/table.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_agent_with_no_bounds_or_no_finished_run_has_no_record_of_violations(command):
    agents = [{"name": "epsilon_greedy"}, {"name": "euler", "delta": [0.1, 0.2]}]
    for part in ("0/3", "1/3"):
        run(spec(agents=agents, runs_per_shard=6), "out", shard=part)
    with pytest.warns(UserWarning, match="incomplete"):
        assert_array_equal(ej.sweep.summary("out", partial=True)["broken"], [[np.nan], [0], [np.nan]])
    command("report out --partial --runs --out here")
    found = {(row["agent"], row["violations"]) for row in rows("here/runs.csv")}
    assert found == {("epsilon_greedy", ""), ("euler(delta=0.1)", "0")}
    assert {row["agent"] for row in rows("here/summary.csv") if row["curve"] == "violations"} == {"euler(delta=0.1)"}


def test_many_curves_go_on_several_pages():
    pages = list(report.page_rows(agents=25, environments=3))
    drawn = [(place, agent) for page in pages for place, agents in page for agent in range(25)[agents]]
    assert len(pages) == 3 and drawn == [(place, agent) for place in range(3) for agent in range(25)]


def test_the_commands_take_a_sweep_from_a_dry_run_to_a_report(command):
    write(Path("spec.toml"), spec())
    status, out, _ = command("sweep spec.toml --dry-run --out out")
    assert status == 0 and not Path("out").exists()
    assert re.match(r"runs +6 to do, of 6\nshards +2 to do\nmemory .*B\ndisk .*B\ntime +about \d+ seconds", out)
    assert "is incomplete: 4 of 6 runs" in command("sweep spec.toml --out out --shard 0/2")[1]
    assert "4 of 6  euler(bonus_scale=0.01)" in command("status out")[1]
    assert "runs    2 to do, of 6" in command("sweep spec.toml --dry-run --out out")[1]
    status, _, err = command("report out")
    assert status == 2 and "--partial" in err
    status, _, err = command("report out --partial")
    assert status == 0 and err.count("warning: the sweep in out is incomplete") == 1
    assert "| — |" in Path("results/report-1/table.md").read_text(encoding="utf-8")
    _, out, err = command("sweep spec.toml --out out")
    assert "2 of 6 runs are left to do, in 1 shard" in err and "is complete: 6 of 6 runs" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep spec.toml", "--out is missing"),
        ("sweep spec.toml --dry-run --save-every 5", "drop --scheduler and --save-every"),
        ("sweep spec.toml --out out --save-every 0", "save_every is 0"),
        ("sweep spec.toml --out spec.toml", "spec.toml is a file"),
        ("status absent", "there is no folder absent"),
        ("report .", "is a folder with no sweep.json"),
    ],
)
def test_a_bad_command_ends_in_one_sentence(command, line, message):
    write(Path("spec.toml"), spec())
    status, _, err = command(line)
    assert status == 2 and message in err and err.count("\n") == 1
