import csv
import json
from pathlib import Path

import numpy as np
import pytest

import euler_jax as ej
from euler_jax.io import csv as csv_format
from euler_jax.io import npz
from tests.support.machine import CLEAN, HEADER, ROWS, P, R, each_line, machine

STORED = Path(__file__).with_name("stored")
NUMBERED = CLEAN.replace("good", "0").replace("worn", "1").replace("run", "0").replace("repair", "1")
ODD_NAMES = ["=A1", "-1", "2", "1", "a,b", 'x;"y"', "#z", "'q'", "@me", "+1", "Été", "été", "two words"]


@pytest.fixture
def read(tmp_path):
    def from_text(text, horizon=5, **options):
        path = tmp_path / "machine.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return ej.MDP.from_file(path, horizon, **options)

    return from_text


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "header in other case": "State,ACTION,Next State,Probability,Reward\n" + ROWS,
    "a name in other case": CLEAN.replace("worn,repair,good", "Worn,REPAIR,Good"),
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "padding": each_line(lambda line: f" {line.replace(',', ' , ')}\xa0"),
    "quotes": each_line(lambda line: '"' + line.replace(",", '", "') + '"'),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": "A machine, by state and action\n\n" + CLEAN,
    "comments": "# start with a good one\n" + CLEAN + "# the end\n",
    "trailing delimiters": HEADER + ROWS.replace("\n", ",\n"),
    "index and notes": each_line(lambda line: f",{line},note"),
    "fractions": CLEAN.replace("0.9", "9/10").replace("0.1", "10%").replace("-", "\N{MINUS SIGN}"),
    "a note over several lines": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',"see\n# 5 in"\n'),
    "a stray quote in a note": HEADER.replace("\n", ",note\n") + ROWS.replace("\n", ',5" wide\n# a comment\n'),
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "full-width digits": CLEAN.replace("0.9", "\uff10\uff0e\uff19"),
    "a row split in two": CLEAN.replace("worn,run,worn,1,1\n", "worn,run,worn,0.5,1\n" * 2),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_is_the_same_model(read, form):
    mdp = read(FORMS[form])
    assert mdp.fingerprint == machine().fingerprint
    assert (mdp.state_names, mdp.action_names, mdp.label) == (("good", "worn"), ("run", "repair"), "machine(horizon=5)")


def test_numbered_rows_may_come_in_any_order(read):
    mdp = read(HEADER + "".join(NUMBERED.splitlines(keepends=True)[:0:-1]))
    assert mdp.fingerprint == machine().fingerprint and mdp.state_names is None


def test_a_table_from_numpy_savetxt_is_read(tmp_path):
    rows = np.loadtxt(NUMBERED.splitlines()[1:], delimiter=",")
    np.savetxt(tmp_path / "model.txt", rows, header=HEADER.strip().replace(",", " "))
    assert ej.MDP.from_file(tmp_path / "model.txt", 5).fingerprint == machine().fingerprint


def test_start_counts_as_the_table_does(read):
    from_one = CLEAN.replace("good", "1").replace("worn", "2")
    assert read(from_one).fingerprint == read(from_one, start=1).fingerprint == machine().fingerprint
    assert read(from_one, start={2: 1}).start.tolist() == read("# start: 2\n" + from_one).start.tolist() == [0, 1]
    assert read(from_one, start_sequence=[2, 1]).start_sequence.tolist() == [1, 0]
    assert read(from_one, start_sequence=np.array([1])).start_sequence.tolist() == [0]
    assert read(CLEAN.replace("worn", "0"), start=0).start.tolist() == [0, 1]
    assert json.dumps(read(NUMBERED, start={np.int64(1): np.float32(1)}).recipe).endswith('{"1": 1.0}}}')
    with pytest.raises(ej.InputError, match="names no state; choose from 1, 2"):
        read(from_one, start=0)


def test_decimal_commas_are_read_when_asked_for(read):
    assert read(CLEAN.replace(",", ";").replace(".", ","), decimal=",").fingerprint == machine().fingerprint


def test_names_that_differ_in_case_are_two_if_each_has_its_rows(read):
    assert read(CLEAN.replace("worn", "Good")).state_names == ("good", "Good")


def test_terminated_rows_lead_to_a_state_that_pays_nothing(read):
    mdp = read(HEADER.replace("\n", ",Done\n") + "a,go,a,0.5,-1,FALSE\na,go,home,0.25,-1,true\na,go,a,0.25,-5,1\n", 2)
    assert mdp.state_names == ("a", "terminal") and mdp.reward_range == (-5, 0)
    assert ej.solve(mdp).start_value == -2 + 0.5 * -2


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("settings", ["# horizon: 3\n# start = worn\n", "#Horizon,3\n# start,worn\n"])
def test_typed_settings_are_used_unless_the_caller_gives_others(read, settings, delimiter):
    text = settings.replace(" = ", "=") + CLEAN.replace(",", delimiter)
    assert read(text, None).fingerprint == machine(horizon=3, start=1).fingerprint
    assert read(text, 7, start_sequence=["good"]).fingerprint == machine(horizon=7, start_sequence=[0]).fingerprint


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("worn,run", "worn,rnu"), {}, "line 5: action 'rnu' .* did you mean 'run'"),
        (CLEAN.replace("0.1", "0.05"), {}, r"state 'good', action 'run' \(from line 2\) sums to 0.95, not 1"),
        (CLEAN.replace("0.9", "90"), {}, "line 2: probability is 90; it must be from 0 to 1"),
        ("title\n\n" + CLEAN.replace("0.1", "a bit"), {}, "line 5: probability is 'a bit'"),
        (CLEAN.replace("1,1\n", "1,nan\n"), {}, "line 5: reward is 'nan'"),
        (CLEAN.replace("1,1\n", "1\n"), {}, "line 5: reward is empty"),
        (CLEAN.replace("worn,run", ",run"), {}, "line 5: state is empty"),
        (CLEAN.replace("run,worn,1", "run,wonr,1"), {}, "line 5: next_state 'wonr' has no rows .* did you mean 'worn'"),
        (NUMBERED.replace("1,0,1,1,1", "1,0,11,1,1"), {}, "line 5: next_state '11' has no rows .* terminated"),
        (CLEAN.replace(",", ";").replace(".", ","), {}, "line 2: probability is '0,9', with a decimal comma"),
        (CLEAN.replace(".", ","), {}, "line 2 has 6 cells .* decimal comma"),
        (HEADER.replace("\n", ",note\n") + "a,b,a,1,0,5,\n", {}, "line 2 has 7 cells .* decimal comma"),
        (CLEAN, {"decimal": ","}, "line 2: probability is '0.9', but decimal is ','"),
        (CLEAN.replace("reward", "cost"), {}, "line 1 has no column reward"),
        (CLEAN.replace("reward", "reward,Reward"), {}, "the column reward twice"),
        (HEADER.replace("\n", ",done\n") + "a,b,a,1,0,maybe\n", {}, "line 2: terminated is 'maybe'"),
        (HEADER.replace("\n", ",note\n") + 'a,b,a,1,0,"x\ny"\na,c,a,?,0,\n', {}, "line 4: probability is '\\?'"),
        ("title\n" + CLEAN + '"a,b,a,1,0\n', {}, "line 8 cannot be split .* unclosed quote"),
        (CLEAN.replace("0.9,4", "0.9,4\x005"), {}, "null bytes"),
        ("current_state,dry,wet\ndry,0.75,0.25\n", {}, "line 1 has no column action .* dry, wet.* pandas.melt"),
        ("state,0,1\n0,0.75,0.25\n", {}, "line 1 has no column action"),
        ("before,lever,after,chance,profit\n" + ROWS, {}, "line 1 has no column state .* before, lever"),
        ("a,go,a,1,0\n", {}, "no header was found"),
        (ROWS, {}, "no header was found"),
        ("", {}, "it is empty"),
        (HEADER, {}, "nothing below the header"),
        (HEADER + '"' + ROWS * 2000, {}, "unclosed quote"),
        (CLEAN.encode("utf-16"), {}, "save it as CSV UTF-8"),
        (CLEAN, {"horizon": None}, "sets no horizon"),
        (CLEAN, {"layout": "ASS"}, "layout is for arrays"),
        (CLEAN, {"reward_range": (0, 4)}, "state 'good', action 'repair' is -2"),
        ("# horizon,2.5\n" + CLEAN, {}, "horizon is '2.5'"),
        ("# horizon,2\n# horizon,3\n" + CLEAN, {}, "the setting horizon has the values"),
        ("# euler_jax model format,4\n" + CLEAN, {}, "format version is 4.*upgrade"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_table_is_refused_with_its_place(read, text, options, message):
    with pytest.raises(ej.InputError, match=rf"machine\.csv: .*{message}"):
        read(text, **options)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".NPZ"])
@pytest.mark.parametrize("start", [{"start": {"=A1": 1 / 3, "1": 2 / 3}}, {"start_sequence": ["#z", "2", "#z"]}])
@pytest.mark.parametrize("name", [None, "=1+1, $x_"])
def test_a_written_model_reads_back_whole(tmp_path, suffix, start, name):
    names = {"state_names": ODD_NAMES, "action_names": ["1", "0"], "name": name}
    tables = ej.envs.garnet(len(ODD_NAMES), 2, 3).to_arrays()
    mdp = ej.MDP.from_arrays(*tables, 7, reward_noise="bernoulli", reward_range=(-1 / 3, 2), **start, **names)
    mdp.to_file(tmp_path / f"model{suffix}")
    back = ej.MDP.from_file(tmp_path / f"model{suffix}")
    assert back.fingerprint == mdp.fingerprint
    assert (back.state_names, back.action_names, back.name) == (tuple(ODD_NAMES), ("1", "0"), name)


def test_no_written_cell_is_a_formula_and_a_spreadsheet_may_save_it_again(tmp_path, read):
    mdp = machine(state_names=["=A1", "x;=B2"], action_names=["@go", "-go"], name="+SUM(A1)", start=1)
    mdp.to_file(tmp_path / "model.csv")
    rows = list(csv.reader((tmp_path / "model.csv").read_text().splitlines()))
    assert {cell for row in rows for cell in row if cell[0] in "=+-@"} == {"-2.0"}
    padded = "".join(";".join(f'"{cell}"' for cell in row + [""] * (5 - len(row))) + "\r\n" for row in rows)
    again = read(padded, None)
    assert (again.fingerprint, again.state_names, again.name) == (mdp.fingerprint, mdp.state_names, mdp.name)


@pytest.mark.parametrize("name", ["model_v1.csv", "model_v1.npz"])
def test_files_of_format_1_stay_readable(name):
    mdp = ej.MDP.from_file(STORED / name)
    assert mdp.fingerprint == machine(start=[0.25, 0.75]).fingerprint and mdp.state_names == ("good", "worn")


@pytest.mark.parametrize("name", ["model_v2.csv", "model_v2.npz"])
def test_files_of_format_2_stay_readable(name):
    mdp = ej.MDP.from_file(STORED / name)
    assert mdp.stage_dependent and mdp.available.tolist() == [[True, False], [True, True]]
    assert (mdp.name, mdp.action_names, mdp.reward_sd) == ("machine", ("run", "repair"), 0.25)
    assert mdp.start_sequence.tolist() == [1, 0]
    # At the last step, good is worth 4 + 0.5 * 0.9 * 8 = 7.6, and worn is worth -2 + 0.5 * 8 = 2 by a repair.
    assert ej.solve(mdp).values[0].tolist() == pytest.approx([4 + 0.5 * (0.9 * 7.6 + 0.1 * 2), 1 + 0.5 * 2])


def written(tmp_path):
    """Return the lines of a file that has every kind of row, and an outcome that no sum would miss."""
    nearly = np.array([[[1 - 1e-9, 1e-9], [1, 0]], [[0, 1], [1, 0]]])
    options = {"start_sequence": [0, 1, 1], "discount": 0.5, "terminal_reward": [1, 2], "name": "m", "layout": "SAS"}
    ej.MDP.from_arrays(nearly, R / 8, 5, reward_range=None, **options).to_file(tmp_path / "whole.csv")
    return (tmp_path / "whole.csv").read_text().splitlines(keepends=True)


def test_a_written_table_is_refused_whichever_row_it_loses(tmp_path, read):
    lines = written(tmp_path)
    for lost, line in enumerate(lines):
        with pytest.raises(ej.InputError, match="no header" if line == HEADER else "has lost"):
            read("".join(lines[:lost] + lines[lost + 1 :]))


def test_a_written_table_is_refused_wherever_it_is_cut_short(tmp_path, read):
    text = "".join(written(tmp_path))
    for end in range(text.index(HEADER), text.rindex(",") + 2):
        with pytest.raises(ej.InputError):
            read(text[:end])


def test_a_written_table_may_be_edited_on_purpose(tmp_path, read):
    lines = written(tmp_path)
    lines.remove("1,1,0,1.0,-0.25\n")
    with pytest.raises(ej.InputError, match=f"set its rows_written to {len(lines) - 2}"):
        read("".join(lines))
    edited = "".join(lines[:-1]) + f"# rows_written,{len(lines) - 2}\n"
    assert read(edited).available.tolist() == [[True, True], [True, False]]
    assert read(edited + "1,2,0,1,0\n").actions == 3


@pytest.mark.parametrize(
    ("row", "message"),
    [("worn,repair", "rows of state 'worn', action 'repair'"), ("worn,", "state 'worn'"), ("# start", "'# start'")],
)
def test_a_table_of_format_1_that_lost_rows_is_refused(read, row, message):
    lines = (STORED / "model_v1.csv").read_text().splitlines(keepends=True)
    with pytest.raises(ej.InputError, match=f"has lost the .*{message}"):
        read("".join(line for line in lines if not line.startswith(row)))


@pytest.mark.parametrize("is_old", [False, True])
def test_a_written_archive_that_lost_rows_is_refused(tmp_path, is_old):
    machine().to_file(path := tmp_path / "model.npz")
    with np.load(STORED / "model_v1.npz" if is_old else path) as held:
        kept = {key: array[:-1] if array.shape == (5,) else array for key, array in held.items()}
    np.savez(path, **kept)
    with pytest.raises(ej.InputError, match="has lost"):
        ej.MDP.from_file(path)


def test_a_long_start_sequence_below_the_table_is_not_taken_for_a_row(read):
    assert read(CLEAN + "# start_sequence,worn,good,good,worn,worn\n").start_sequence.tolist() == [1, 0, 0, 1, 1]


def test_names_that_pandas_would_change_are_kept(read):
    mdp = read(CLEAN.replace("good", "a#1").replace("worn", "NA"))
    assert mdp.state_names == ("a#1", "NA") and mdp.fingerprint == machine().fingerprint


def test_an_archive_of_next_states_is_read(tmp_path):
    """The best plan moves on twice for nothing, and then ends the episode for 5."""
    np.savez(tmp_path / "m.npz", transitions=[[1, 0], [2, 0], [-1, 0]], rewards=[[0.0, 1], [0, 0], [5, 0]])
    assert [ej.solve(ej.MDP.from_file(tmp_path / "m.npz", steps)).start_value for steps in (2, 3, 4)] == [2, 5, 6]


def test_a_file_is_replaced_only_when_asked(tmp_path):
    (path := tmp_path / "model.csv").write_text("precious")
    with pytest.raises(FileExistsError):
        machine().to_file(path)
    assert path.read_text() == "precious"
    machine().to_file(path, overwrite=True)
    assert ej.MDP.from_file(path).horizon == 5


def test_an_archive_of_plain_arrays_is_read_in_either_layout(tmp_path):
    np.savez(tmp_path / "a.npz", P=P, R=R, horizon=5, start=1, layout="SAS")
    np.savez_compressed(tmp_path / "b.npz", transitions=P.transpose(1, 0, 2), rewards=R)
    assert ej.MDP.from_file(tmp_path / "a.npz").fingerprint == machine(start=1).fingerprint
    assert ej.MDP.from_file(tmp_path / "b.npz", 5, layout="ASS").fingerprint == machine().fingerprint


LISTED = {"state": [0], "action": [0], "next_state": [0], "probability": [1], "reward": [0]}


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"P": np.array([{}]), "R": R}, {}, "pickled objects, which are never loaded"),
        ({"P": P}, {}, "it holds P; it needs P and R"),
        ({"P": P, "R": R}, {"decimal": ","}, "decimal is for CSV"),
        (LISTED, {"layout": "SAS"}, "no layout"),
        (LISTED | {"next_state": [0.5]}, {}, "row 0: next_state '0.5' has no rows"),
        (LISTED | {"reward": [0, 1]}, {}, "lists of one length"),
        (LISTED | {"action": [1], "action_names": ["a"]}, {}, "number them from 0"),
        (LISTED | {"format": "euler_jax model", "format_version": 4}, {}, "upgrade euler-jax"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, arrays, options, message):
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(ej.InputError, match=message):
        ej.MDP.from_file(tmp_path / "model.npz", 5, **options)


def test_a_truncated_archive_is_refused(tmp_path):
    machine().to_file(path := tmp_path / "model.npz")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ej.InputError, match="damaged"):
        ej.MDP.from_file(path)


def test_another_kind_of_file_is_refused(tmp_path):
    for call in (machine().to_file, ej.MDP.from_file):
        with pytest.raises(ej.InputError, match=r"the suffix is '\.xlsx'"):
            call(tmp_path / "model.xlsx")


@pytest.mark.parametrize(("module", "name"), [(csv_format, "model.csv"), (npz, "model.npz")])
def test_a_file_past_the_limit_is_not_read(tmp_path, monkeypatch, module, name):
    machine().to_file(tmp_path / name)
    monkeypatch.setattr(module, "MAX_BYTES", 100)
    with pytest.raises(ej.InputError, match="the limit is"):
        ej.MDP.from_file(tmp_path / name)


def test_a_table_too_large_to_read_back_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_format, "MAX_BYTES", 100)
    with pytest.raises(ej.InputError, match=r"use \.npz"):
        machine().to_file(tmp_path / "model.csv")
    assert not list(tmp_path.iterdir())
