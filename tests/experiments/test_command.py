import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
import xarray as xr
from PIL import Image

import euler_jax as ej
from experiments.claims import CLAIMS
from experiments.harness import figures, presets, runner, study
from experiments.harness.command import main
from experiments.harness.experiment import Experiment
from experiments.harness.verdicts import Check, Estimate, Kind, Role, Rule
from experiments.studies import STUDIES
from tests.models import small

ROOT = Path(__file__).parents[2]


def run(runner):
    result = runner.simulate({"euler": presets.EULER.agent}, [small()], 20, range(runner.seeds(4, 2)), checkpoints=[20])
    return {"runs": result.assign_attrs(setting=f"{result.sizes['seed']} seeds")}


TOY = Experiment(
    **dict.fromkeys(("name", "title", "place", "statement", "prediction", "limits"), "toy"),
    run=run,
    judge=lambda data: [Check("regret", Estimate.of(ej.stats.confidence_band(data["runs"]["regret"])), Rule(most=80))],
    draw=lambda data: [figures.panels()[0]],
    featured=True,
)


def variant(name, **changes):
    return dataclasses.replace(TOY, name=name, title=name, **changes)


def raising(error):
    def step(_):
        raise error

    return step


@pytest.fixture
def command(tmp_path):
    return lambda *arguments, claims=(TOY,): main(claims, [], [*map(str, arguments), "--out", str(tmp_path / "out")])


@pytest.fixture
def verdicts(tmp_path):
    return lambda: {e["name"]: e["verdict"] for e in json.loads((tmp_path / "out/claims.json").read_text())["claims"]}


@pytest.fixture
def simulations(monkeypatch):
    """The calls of `ej.simulate` so far."""
    calls, simulate = [], ej.simulate
    monkeypatch.setattr(ej, "simulate", lambda *given, **options: calls.append(given) or simulate(*given, **options))
    return calls


def mean_regret(first_seed):
    return (
        ej.simulate(presets.EULER.agent, small(), 20, range(first_seed, first_seed + 4))["regret"]
        .isel(episode=-1)
        .mean()
    )


def test_the_same_command_writes_the_same_bytes(tmp_path):
    for out in "ab":
        assert main([TOY], [], ["--out", str(tmp_path / out)]) == 0
    for name in ("report.md", "pages/toy.md", "claims.json", "figures/toy.png", "figures/toy.pdf"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    held = json.loads((tmp_path / "a/claims.json").read_text())
    mean = mean_regret(study.FIRST_SEED)
    assert held["format_version"] == 1 and held["claims"][0]["checks"][0]["centre"] == pytest.approx(mean)


@pytest.mark.slow
def test_experiments_that_run_side_by_side_write_the_same_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    claims = [TOY, variant("broken", judge=raising(ValueError("no"))), variant("other")]
    for processes in (1, 2):
        assert main(claims, [], ["--out", str(tmp_path / str(processes))], processes=processes) == 1
        assert f"{processes} at a time" in capsys.readouterr().err
    for name in ("claims.json", "figures/other.png"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_the_report_is_a_page_of_verdicts_whose_links_all_lead_to_files(command, tmp_path):
    out, claims = tmp_path / "out", [TOY, variant("other")]
    assert command(claims=claims) == command("toy", "--overwrite", claims=claims) == 0
    links = {
        (page.parent / target).resolve().relative_to(out.resolve()).as_posix()
        for page in out.rglob("*.md")
        for target in re.findall(r"\]\(([^)#]+)", page.read_text())
    }
    assert links == {"report.md", "pages/toy.md", "pages/method.md", "figures/toy.png"}
    assert all((out / link).exists() for link in links) and "Setting:" not in (out / "report.md").read_text()


def test_the_first_seed_moves_every_run_and_the_report_says_whether_pilots_used_it(command, tmp_path):
    assert command("--first-seed", 7) == 0
    held = json.loads((tmp_path / "out/claims.json").read_text())
    assert held["claims"][0]["checks"][0]["centre"] == pytest.approx(mean_regret(7)) != mean_regret(0)
    assert "seeds from 7, which its pilots used too" in " ".join((tmp_path / "out/report.md").read_text().split())


def test_kinds_are_counted_apart_and_each_control_is_reported(command, tmp_path):
    def claim(name, kind, control, **more):
        checks = [
            Check("x", Estimate.exact(0), Rule(most=1)),
            Check("y", Estimate.exact(control), Rule(most=1), Role.CONTROL),
        ]
        return variant(
            name,
            kind=kind,
            control="A near miss.",
            run=lambda runner: {},
            judge=lambda data: checks,
            draw=lambda data: [],
            **more,
        )

    claims = [
        claim("a", Kind.RATE, 2),
        claim("b", Kind.RATE, 0),
        claim("c", Kind.RATE, 2, corollary_of="a"),
        claim("d", Kind.BOUND, 2),
    ]
    assert command(claims=claims) == 0
    first, second, *_ = json.loads((tmp_path / "out/claims.json").read_text())["claims"]
    assert (first["kind"], first["control"]) == ("rate", {"what": "A near miss.", "outcome": "breaks"})
    assert (second["control"]["outcome"], second["reason"]) == ("holds", "control did not fail")
    report = (tmp_path / "out/report.md").read_text()
    assert "| Rates | 2 | 1 | 0 | 1 |\n| Upper bounds | 1 | 1 | 0 | 0 |\n| Probabilities | 0 | 0 | 0 | 0 |" in report
    with pytest.raises(ValueError, match="names its control"):
        variant("e", kind=Kind.BOUND)


def test_the_verdicts_say_how_many_rules_each_rival_passes(command, tmp_path):
    met = {"always": (0, 0), "once": (0, 2), "never": (2, 2)}
    checks = [Check("x", Estimate.exact(x), Rule(most=1), Role.RIVAL, name) for name in met for x in met[name]]
    assert command(claims=[variant("a", run=lambda runner: {}, judge=lambda data: checks, draw=lambda data: [])]) == 0
    assert "| measured | always, once (1 of 2) |" in (tmp_path / "out/report.md").read_text()


def test_a_half_done_report_of_the_first_release_is_carried_on_and_a_copy_kept(tmp_path):
    """The file is what commit 020f68d wrote for `--quick square_root total_variance`."""
    stored = Path(shutil.copy(Path(__file__).with_name("claims_v1.json"), tmp_path / "claims.json")).read_text()
    assert main(CLAIMS, STUDIES, ["total_variance", "--out", str(tmp_path)]) == 2
    assert main(CLAIMS, STUDIES, ["total_variance", "--quick", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "study-1/claims.json").read_text() == stored
    before, after = (json.loads(text)["claims"] for text in (stored, (tmp_path / "claims.json").read_text()))
    assert before[0].items() <= after[0].items() and [entry["study"] for entry in after] == [1, study.NUMBER]
    assert before[1].keys() <= after[1].keys() and before[1]["checks"][0].keys() <= after[1]["checks"][0].keys()
    report = (tmp_path / "report.md").read_text()
    assert "supported, by the rules of study 1" in report and "| Rates | 0 | 0 | 0 | 0 |" in report


def test_a_crash_loses_no_other_claim_and_is_named_as_text(command, verdicts, tmp_path, capsys):
    failing = variant("failing", judge=lambda data: [Check("x", Estimate.exact(2), Rule(most=1))])
    assert command(claims=[variant("broken", draw=raising(ValueError("<b>*x*|\n# y"))), failing, TOY]) == 1
    assert verdicts() == {"broken": "crashed", "failing": "contradicted", "toy": "supported"}
    assert r"**Verdict: crashed.** ValueError: \<b>\*x\*\| # y" in (tmp_path / "out/pages/broken.md").read_text()
    assert "error: broken crashed" in capsys.readouterr().err
    assert command(claims=[failing]) == 0


def test_a_stopped_run_resumes_and_a_named_one_adds_to_the_report(command, verdicts, simulations, tmp_path):
    assert command(claims=[TOY, variant("next", run=raising(KeyboardInterrupt))]) == 130
    assert verdicts() == {"toy": "supported"}
    assert command("next", claims=[TOY, variant("next"), variant("last")]) == 0
    assert list(verdicts()) == ["toy", "next"] and len(simulations) == 1
    assert "Not run yet: last." in (tmp_path / "out/report.md").read_text()


@pytest.mark.parametrize(("other", "seeds"), [(["--quick"], 2), (["--seed-factor", 3], 12), (["--first-seed", 3], 4)])
def test_other_settings_neither_replace_a_report_unasked_nor_reuse_its_runs(command, tmp_path, capsys, other, seeds):
    command()
    before = (tmp_path / "out/report.md").read_text()
    assert command(*other) == 2 and "holds a report made with" in capsys.readouterr().err
    assert (tmp_path / "out/report.md").read_text() == before
    assert command(*other, "--overwrite") == 0
    assert f"Setting: {seeds} seeds" in (tmp_path / "out/pages/toy.md").read_text()


def test_a_run_is_kept_under_everything_that_it_depends_on(tmp_path, simulations, monkeypatch):
    usual = {"agents": {"a": presets.EULER.agent}, "mdps": [small()], "episodes": 5, "seeds": range(2)}
    changes = [
        {},
        {"agents": {"a": ej.agents.Euler(delta=0.1)}},
        {"agents": {"b": presets.EULER.agent}},
        {"mdps": [small(1, name=small().label)]},
        {"episodes": 6},
        {"seeds": range(1, 3)},
        {"planned_episodes": 9},
    ]
    first, again = ([runner.Runner(tmp_path).simulate(**usual | change) for change in changes] for _ in range(2))
    assert len(simulations) == len(changes)
    xr.testing.assert_equal(first[-1], again[-1])
    edited = runner._software() | {"code": "edited"}
    monkeypatch.setattr(runner, "_software", lambda: edited)
    runner.Runner(tmp_path).simulate(**usual)
    assert len(simulations) == len(changes) + 1
    before = runner._identity(presets.UNIT_RANGE.agent, [small()])
    assert runner._identity(presets.UNIT_RANGE.agent, [small()]) == before
    monkeypatch.setattr(type(presets.UNIT_RANGE.agent.interval), "leading", lambda self, variance, *_: 7 * variance)
    assert runner._identity(presets.UNIT_RANGE.agent, [small()]) != before


def test_a_damaged_run_is_made_again(command, tmp_path, simulations, capsys):
    command()
    next((tmp_path / "out/runs").iterdir()).write_bytes(b"half")
    assert command() == 0 and len(simulations) == 2 and "Running it again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("report.md", "mine", "no claims.json beside it"),
        ("claims.json", "[1", "is damaged"),
        ("claims.json", "[1]", "is damaged"),
        ("claims.json", '{"format": "euler_jax claims", "format_version": 2}', "version 2"),
    ],
)
def test_files_of_another_making_are_left_alone(command, tmp_path, capsys, name, text, message):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(text)
    assert command() == 2 and message in capsys.readouterr().err
    assert (tmp_path / "out" / name).read_text() == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tyo"], "did you mean 'toy'"),
        (["--seed-factor", 0], "--seed-factor is 0"),
        (["--first-seed", -1], "--first-seed is -1"),
        (["--workers", 0], "--workers is 0"),
        (["--quick", "--docs", "."], "needs the full run"),
        (["--docs", "no such folder"], "not a folder"),
        (["--list"], "takes no other arguments"),
    ],
)
def test_bad_input_is_refused_before_any_work(command, tmp_path, capsys, arguments, message):
    assert command(*arguments) == 2 and message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_manual_gets_a_page_a_claim_with_the_featured_figures_and_never_a_crash(command, tmp_path):
    assert command("--docs", tmp_path, claims=[variant("broken", run=raising(KeyError()))]) == 1
    assert not (tmp_path / "paper.md").exists()
    assert command("--docs", tmp_path, claims=[TOY, variant("minor", featured=False)]) == 0
    verdicts, toy = ((tmp_path / name).read_text() for name in ("paper.md", "paper/toy.md"))
    assert "| [minor](paper/minor.md) | `minor` | toy | study | supported |" in verdicts and "Setting:" not in verdicts
    assert toy.startswith("# toy\n") and "**Verdict: supported.**\n\n![toy](../figures/paper_toy.png)" in toy
    assert "![" not in (tmp_path / "paper/minor.md").read_text()
    (figure,) = (tmp_path / "figures").iterdir()
    with Image.open(figure) as image:
        assert image.mode == "P"


@pytest.mark.slow
def test_the_script_and_the_manual_name_every_experiment(tmp_path):
    arguments = [sys.executable, ROOT / "scripts/reproduce_paper.py", "--list"]
    listed = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    names = [experiment.name for experiment in (*CLAIMS, *STUDIES)]
    assert [line.split()[0] for line in listed.splitlines()] == names
    assert {path.stem for path in (ROOT / "experiments/claims").glob("[a-z]*.py")} == set(names[:16])
    assert all(f"| `{name}` |" in (ROOT / "docs/paper.md").read_text() for name in names)
    assert {path.stem for path in (ROOT / "docs/paper").iterdir()} == {*names, "method"}


@pytest.mark.parametrize("experiment", [*CLAIMS, *STUDIES], ids=lambda experiment: experiment.name)
def test_a_published_page_states_what_its_experiment_states(experiment):
    page = (ROOT / "docs/paper" / f"{experiment.name}.md").read_text(encoding="utf-8")
    words = " ".join(page.replace("\\", "").split())
    texts = [experiment.statement, experiment.prediction, experiment.margins, experiment.control, experiment.limits]
    assert [text for text in texts if text and text not in words] == []
