"""A folder holds what `simulate` gives, however it was filled."""

import errno
import json
import os
import shutil
import threading

import numpy as np
import pytest
import xarray as xr

import euler_jax as ej
from euler_jax.sweep import execution, grid
from euler_jax.sweep.shard import Shard
from euler_jax.sweep.spec import read
from euler_jax.sweep.store import Folder, split_file
from tests.support.sweeps import ENV, GREEDY, assert_holds, garnet, greedy, run, shards, spec

GRID = spec(agents=[GREEDY | {"bonus_scale": [0.01, 0.02]}], envs=[ENV | {"instances": 3}], seeds=3)


def simulated(seeds=6, agents=None, mdps=None, **options):
    return ej.simulate(agents or greedy(), mdps or garnet(), 30, seeds, **options)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run(spec(), out := tmp_path_factory.mktemp("finished"))
    return out


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path, dirs_exist_ok=True)


SLOW_CUTS = [pytest.param(*cut, marks=pytest.mark.slow) for cut in [(2, 12), (3, 6), (6, 3)]]


@pytest.mark.parametrize(("size", "count"), [*SLOW_CUTS, (12, 2), (None, 1)])
def test_a_sweep_equals_simulate_however_it_is_cut(tmp_path, size, count):
    status = run(GRID | {"runs_per_shard": size}, tmp_path)
    assert (status.complete, status.runs, status.shards, len(shards(tmp_path))) == (True, 18, count, count)
    expected = simulated(3, [greedy(), greedy(0.02)], [garnet(seed) for seed in range(3)])
    assert len(np.unique(expected["upper"][..., -1])) == 18
    assert_holds(tmp_path, expected)


@pytest.mark.slow
def test_programs_sizes_listed_seeds_and_recorded_arrays_mix_freely(tmp_path):
    options = {"checkpoints": [3, 30], "planned_episodes": 1e6, "record": "all"}
    agents, envs = [{"name": "q_learning"}, GREEDY], [{"name": "chain", "states": 2}, ENV]
    run(spec(agents=agents, envs=envs, seeds=[2**63 - 1, 0, 5, 6, 9], **options), tmp_path)
    both = [ej.agents.QLearning(), greedy()], [ej.envs.chain(states=2), garnet()]
    assert_holds(tmp_path, simulated([0, 5, 6, 9, 2**63 - 1], *both, **options))


def test_a_sample_is_the_same_from_a_name_in_chunks_or_as_a_batch(tmp_path, monkeypatch):
    batch = ej.envs.instances("garnet", 7, states=3, actions=2, branching=2, horizon=4)
    monkeypatch.setattr(grid, "_CHUNK_BYTES", 8000)
    monkeypatch.setattr(grid, "_KEPT_BYTES", 8000)
    run(spec(envs=[ENV | {"instances": 7}], seeds=1, runs_per_shard=5), tmp_path)
    assert_holds(tmp_path, simulated(1, mdps=batch))
    before = shards(tmp_path)
    assert run(spec(envs=batch, seeds=1), tmp_path).complete and shards(tmp_path) == before
    run(spec(envs=[batch[:3], {"name": batch[5], "label": "mine"}], seeds=1), tmp_path)
    summary = ej.sweep.summary(tmp_path)
    assert summary["environment"].values.tolist() == ["batch of 3", "mine"] and shards(tmp_path) == before
    assert summary["over"].values.tolist() == ["instance", "seed"]


@pytest.mark.parametrize(
    "options",
    [
        {"stop_at": 1.5, "record": ["simple_regret"], "epsilons": [2]},
        {"check_bounds": "everywhere"},
        {"planned_episodes": "each", "checkpoints": [10, 30]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_spec_takes_the_options_of_simulate(tmp_path, options):
    run(spec(**options), tmp_path)
    assert_holds(tmp_path, simulated(**options))


@pytest.mark.slow
@pytest.mark.parametrize("names", [["ubev"], ["ubev", "euler"]], ids=str)
def test_counts_that_are_kept_by_step_load_as_simulate_gives_them(tmp_path, names):
    run(spec(agents=[{"name": name} for name in names], record=["visits", "mean_reward"]), tmp_path)
    assert_holds(tmp_path, simulated(agents=list(map(ej.agents.make, names)), record=["visits", "mean_reward"]))


def test_a_shard_is_written_off_the_thread_that_simulates(tmp_path, monkeypatch):
    """The first shard's writing lasts until the second shard has begun to run."""
    names, second_runs = set(), threading.Event()
    simulate, encode = Shard.run, Shard.files

    def noting(shard, *arguments):
        names.add(shard.name)
        if len(names) == 2:
            second_runs.set()
        return simulate(shard, *arguments)

    monkeypatch.setattr(Shard, "run", noting)
    monkeypatch.setattr(Shard, "files", lambda shard: second_runs.wait(60) and encode(shard))
    assert run(spec(), tmp_path, workers=1).complete


def test_a_shard_is_a_plain_result_file(tmp_path):
    run(spec(runs_per_shard=2), tmp_path, workers=1)
    parts = [xr.load_dataset(path, engine="h5netcdf") for path in shards(tmp_path)]
    xr.testing.assert_identical(xr.concat(parts, "seed").sortby("seed"), simulated())


def test_a_second_run_writes_nothing(folder):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}

    before = stamps()
    assert run(spec(), folder).complete and stamps() == before


@pytest.mark.slow
def test_more_seeds_agents_and_instances_run_only_what_is_new(folder):
    before = shards(folder)
    run(GRID | {"seeds": 9, "runs_per_shard": 20}, folder)
    assert before.items() < shards(folder).items()
    assert sum(ej.load(path)["first_violation"].size for path in shards(folder)) == 2 * 3 * 9
    assert_holds(folder, simulated(9, [greedy(), greedy(0.02)], [garnet(seed) for seed in range(3)]))


def test_a_smaller_or_relabelled_spec_runs_nothing_and_loses_nothing(tmp_path, caplog):
    run(GRID | {"runs_per_shard": 100}, tmp_path)
    before = shards(tmp_path)
    run(spec(agents=[GREEDY | {"bonus_scale": 0.02, "label": "=A1"}], envs=[ENV | {"seed": 2}], seeds=[0, 2]), tmp_path)
    assert_holds(tmp_path, simulated([0, 2], {"=A1": greedy(0.02)}, garnet(2)))
    assert "leaves out 16 runs" in caplog.text
    assert run(GRID, tmp_path).finished == 18 and shards(tmp_path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episodes": 40}, "with planned_episodes = 30, and this spec has 40.*more episodes only if"),
        ({"episodes": 20, "planned_episodes": 30}, "with episodes = 30, and this spec has 20"),
        ({"planned_episodes": 40}, "with planned_episodes = 30, and this spec has 40"),
        ({"checkpoints": [30]}, r"with checkpoints = \[1, 2.*this spec has \[30\]"),
        ({"record": ["policy"]}, r"with record = \[\]"),
        ({"leap": 0.1}, "with leap = None"),
        ({"stop_at": 0.1}, "with stop_at = None"),
        ({"check_bounds": "everywhere"}, "with check_bounds = 'reachable'"),
        ({"backend": "jax"}, 'from the backend fused, and here they would come from jax; set backend = "fused"'),
    ],
)
def test_a_spec_that_conflicts_is_refused_and_changes_nothing(folder, change, message):
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(ej.InputError, match=message):
        run(spec(seeds=12, **change), folder)
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_shards_copied_in_from_other_sweeps_are_never_mixed_in(folder, tmp_path_factory):
    run(spec(planned_episodes=10**9, runs_per_shard=1), other := tmp_path_factory.mktemp("other"))
    shutil.copytree(other / "shards", folder / "shards", dirs_exist_ok=True)
    assert_holds(folder, simulated())
    footer, content = split_file(next(iter(shards(folder))).read_bytes())
    footer = footer.model_copy(update={"backend": "jax", "settings": Folder(folder).manifest().key})
    (folder / "shards" / f"{footer.name}.nc").write_bytes(footer.appended_to(content))
    with pytest.raises(ej.InputError, match="mixes the backends"):
        ej.load(folder)


@pytest.mark.slow
def test_parts_share_the_work_and_may_be_merged_from_other_folders(tmp_path):
    given = GRID | {"runs_per_shard": 2}
    finished = [run(given, tmp_path / str(index), shard=f"{index}/3").finished for index in range(3)]
    assert sum(finished) == 18 and min(finished) > 0
    for index in (1, 2):
        shutil.copytree(tmp_path / str(index), tmp_path / "0", dirs_exist_ok=True)
    assert_holds(tmp_path / "0", simulated(3, [greedy(), greedy(0.02)], [garnet(seed) for seed in range(3)]))


def test_by_default_every_part_gets_a_shard(tmp_path):
    done = [run(spec(seeds=512, runs_per_shard=None), tmp_path, shard=(index, 4)).finished for index in range(4)]
    assert done == [128, 256, 384, 512]


@pytest.mark.slow
def test_overlapping_shards_count_each_run_once(folder, tmp_path_factory):
    run(spec(runs_per_shard=5), other := tmp_path_factory.mktemp("other"))
    shutil.copytree(other, folder, dirs_exist_ok=True)
    assert len(shards(folder)) == 4 and ej.sweep.status(folder).finished == 6
    assert_holds(folder, simulated())
    summary = ej.sweep.summary(folder)
    np.testing.assert_allclose(summary["upper"].sel(statistic="mean"), simulated()["upper"].mean("seed"), rtol=1e-14)


def test_an_incomplete_sweep_says_so(tmp_path):
    status = run(spec(), tmp_path, shard="1/2")
    assert (status.complete, status.by_agent) == (False, {"euler(bonus_scale=0.01)": 2})
    for use in (ej.load, ej.sweep.summary):
        with pytest.raises(ej.InputError, match=r"incomplete: 2 of 6 runs.*partial=True"):
            use(tmp_path)
    with pytest.warns(UserWarning, match="incomplete: 2 of 6 runs"):
        partial = ej.load(tmp_path, partial=True)
    assert partial["finished"].values.ravel().tolist() == [False] * 4 + [True] * 2
    assert partial["regret"][..., :4, :].isnull().all() and partial["violations"][..., :4, :].isnull().all()
    xr.testing.assert_equal(partial.drop_vars("finished").sel(seed=[4, 5]), simulated([4, 5]))


def test_some_checkpoints_can_be_loaded_alone(folder):
    ej.save(simulated(), folder / "result.nc")
    for path in (folder, folder / "result.nc"):
        xr.testing.assert_identical(ej.load(path, checkpoints=[30, 10]), simulated().sel(episode=[10, 30]))
        with pytest.raises(ej.InputError, match="at episode 21; the nearest checkpoint is 20"):
            ej.load(path, checkpoints=[21])
    with pytest.raises(ej.InputError, match="partial is for a sweep's folder"):
        ej.load(folder / "result.nc", partial=True)


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "in a label": lambda content: flipped(content, content.index(b"garnet")),
    "in the footer": lambda content: flipped(content, content.rindex(b"[[") + 2),
    "in the checksum": lambda content: flipped(content, len(content) - 1),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_shard_is_named_and_redone(folder, damage, caplog):
    victim, spared = before = shards(folder)
    victim.write_bytes(damage(victim.read_bytes()))
    assert ej.sweep.status(folder).damaged == [victim]
    with pytest.raises(ej.InputError, match=f"incomplete.*damaged: .*{victim.name}"):
        ej.load(folder)
    status = run(spec(), folder)
    assert f"{victim} is damaged" in caplog.text and status.complete and not status.damaged
    assert shards(folder)[spared] == before[spared]
    assert_holds(folder, simulated())


def test_a_damaged_shard_whose_runs_went_to_others_is_set_aside(folder):
    victim = max(shards(folder), key=lambda path: ej.load(path).sizes["seed"])
    victim.write_bytes(b"half")
    assert not run(spec(runs_per_shard=2), folder).damaged
    assert victim.with_suffix(".damaged").read_bytes() == b"half"
    assert_holds(folder, simulated())


def test_a_damaged_shard_that_another_process_redoes_first_is_not_done_twice(folder, monkeypatch):
    whole = (victim := next(iter(shards(folder)))).read_bytes()
    victim.write_bytes(b"half")
    monkeypatch.setattr(execution, "_announce", lambda *_: victim.write_bytes(whole))  # between planning and running
    inode = victim.stat().st_ino
    status = run(spec(), folder)
    assert status.complete and not status.damaged and victim.stat().st_ino == inode


def test_a_shard_under_anothers_name_is_not_believed(folder):
    one, other = shards(folder)
    shutil.copy(one, other)
    assert ej.sweep.status(folder).damaged == [other]
    run(spec(), folder)
    assert_holds(folder, simulated())


def test_a_damaged_manifest_is_named_and_the_shards_outlive_it(folder):
    before = shards(folder)
    (folder / "sweep.json").write_text("{")
    for use in (ej.load, lambda path: run(spec(), path)):
        with pytest.raises(ej.InputError, match=r"sweep\.json is damaged"):
            use(folder)
    (folder / "sweep.json").unlink()
    assert run(spec(), folder).complete and shards(folder) == before


def test_a_later_format_is_refused(folder):
    manifest = json.loads((folder / "sweep.json").read_text())
    (folder / "sweep.json").write_text(json.dumps(manifest | {"format_version": 3}))
    with pytest.raises(ej.InputError, match=r"format version 3.*upgrade"):
        ej.load(folder)


def test_shards_from_another_version_are_told_of(folder, caplog):
    footer, content = split_file((path := next(iter(shards(folder)))).read_bytes())
    older = footer.model_copy(update={"versions": footer.versions | {"jax": "0.1"}})
    path.write_bytes(older.appended_to(content))
    run(spec(), folder)
    assert "Some shards come from jax 0.1" in caplog.text
    assert json.loads(ej.load(folder).attrs["versions"])["jax"] == f"0.1, {footer.versions['jax']}"


def test_a_full_disk_is_named_and_leaves_finished_shards_whole(folder, monkeypatch, caplog):
    def full(descriptor):
        if len(shards(folder)) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"cannot write .*\.nc: No space left") as failure:
        patch.setattr(os, "fsync", full)
        patch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 0))
        run(spec(seeds=20), folder, workers=1)
    assert failure.value.errno == errno.ENOSPC and "only 0.0 MB is free" in caplog.text
    status = ej.sweep.status(folder)
    assert (status.finished, status.damaged, len(list(folder.glob("shards/*")))) == (8, [], 3)
    run(spec(seeds=20), folder)
    assert_holds(folder, simulated(20))


@pytest.mark.slow
def test_models_that_are_not_kept_in_memory_must_come_back_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_KEPT_BYTES", 0)
    for seed in (0, 1):
        garnet(seed).to_file(tmp_path / f"{seed}.npz")
    given = spec(envs=[{"name": str(tmp_path / f"{seed}.npz")} for seed in (0, 1)])
    run(given, tmp_path / "steady")
    np.testing.assert_array_equal(ej.load(tmp_path / "steady")["upper"], simulated(mdps=[garnet(), garnet(1)])["upper"])

    expanded = grid.Grid(read(given))
    garnet(2).to_file(tmp_path / "1.npz", overwrite=True)
    with pytest.raises(ej.InputError, match="has changed since the sweep began"):
        expanded.models([expanded.manifest.instances[1].key])


MISSHAPEN = """
import jax.numpy as jnp

import euler_jax as ej


class Mine(ej.agents.GeneralAgent):
    def start(self, setting):
        return jnp.zeros(())

    def plan(self, memory, setting, key):
        return ej.agents.Proposal(jnp.zeros((setting.horizon, 3), int))  # right for 3 states only

    def update(self, memory, episode, setting):
        return memory
"""


def test_an_agent_that_does_not_fit_the_last_model_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "misshapen.py").write_text(MISSHAPEN)
    with pytest.raises(ej.InputError, match="shape"):
        run(spec(agents=[{"name": "euler"}, {"name": "misshapen:Mine"}], envs=[ENV | {"states": [3, 4]}]), "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_general_agent_that_began_on_jax_gets_its_further_seeds_there(tmp_path):
    """Under "auto" it would otherwise go to the kernel, whose draws for PSRL are others."""
    run(spec(agents=[{"name": "psrl"}], seeds=2, backend="jax"), tmp_path)
    run(spec(agents=[{"name": "psrl"}], seeds=4), tmp_path)
    assert_holds(tmp_path, simulated(4, ej.agents.PSRL(), backend="jax"))
