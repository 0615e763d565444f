import numpy as np
import pandas as pd
import polars
import pytest
from helpers import assert_same, estimation_trials
from helpers import read_text as read

import jaxcode as jc

CLEAN = (
    "subject,red1,red2,green1,choice\na,1.5,4,2,red\na,2,1,7.25,green\nb,3,,1,red\nb,1,2,6,red\n"
)


@pytest.mark.parametrize(
    "text, encoding",
    [
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("red", "RED").replace("choice", "Choice"), "utf-8"),
        (CLEAN.replace(",", " , "), "utf-8"),
        (CLEAN.replace("\n", "\n,,,,\n\n"), "utf-8"),
        ("Averaging study, exported in May\n\n" + CLEAN, "utf-8"),
        (CLEAN.replace(",,", ",NA,").replace("subject", '"subject"'), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text, encoding):
    assert_same(read(tmp_path, CLEAN), read(tmp_path, text, encoding))


def test_workbooks_parquet_frames_and_folders_read_alike(tmp_path):
    clean = read(tmp_path, CLEAN)
    frame = pd.read_csv(tmp_path / "trials.csv")
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "each").mkdir()
    for name, rows in frame.groupby("subject"):
        rows.drop(columns="subject").to_csv(tmp_path / "each" / f"{name}.csv", index=False)
    files = [tmp_path / name for name in ("t.xlsx", "t.parquet", "each")]
    for source in [*files, frame, polars.from_pandas(frame)]:
        assert_same(clean, jc.read_trials(source))


@pytest.mark.parametrize("form", ['"[{}, {}]"', "[{} {}]", '"c({}, {})"', "{};{}"])
def test_an_options_items_may_be_a_list_in_one_cell(tmp_path, form):
    cells = [form.format(1.5, 4), form.format(2, 1), "[3]", form.format(1, 2)]
    rest = ["2,red", "7.25,green", "1,red", "6,red"]
    rows = [",".join(row) for row in zip("aabb", cells, rest, strict=True)]
    assert_same(
        read(tmp_path, CLEAN), read(tmp_path, "\n".join(["subject,red,green,choice", *rows]))
    )


@pytest.mark.parametrize("first, second", [(1, 0), (1, -1), (1, 2), (True, False), ("L", "R")])
def test_response_codes_are_declared_and_never_guessed(tmp_path, first, second):
    text = CLEAN.replace(",red\n", f",{first}\n").replace(",green\n", f",{second}\n")
    assert_same(read(tmp_path, CLEAN), read(tmp_path, text, first=first))
    with pytest.raises(jc.InputError, match=rf"(?i)'{first}'.*--first"):
        read(tmp_path, text)


def test_missed_trials_are_left_out_and_counted_by_subject(tmp_path):
    missed = "a,1,2,3,\na,1,2,3,NA\nb,1,2,3,None\nb,1,2,3,-999\nb,,,3,red\n"
    trials = read(tmp_path, CLEAN + missed, missing=-999)
    assert (len(trials), trials.n_dropped) == (4, 5)
    assert trials.dropped.groupby("subject")["trials"].sum().to_dict() == {"a": 2, "b": 3}
    assert "4 with no response" in repr(trials)


@pytest.mark.parametrize(
    "text, layout, message",
    [
        (CLEAN.replace("green1", "blue1"), {}, "trials.csv has no column 'green'"),
        (CLEAN.replace("7.25", "seven"), {}, "trials.csv, column 'green1', row 3: 'seven'"),
        (CLEAN.replace("6,red", "6,blue"), {}, "column 'choice', row 5: 'blue'"),
        (CLEAN, {"range": (0, 7)}, "column 'green1', row 3: '7.25' is outside"),
        (CLEAN.replace("7.25", "inf"), {}, "row 3"),
        (CLEAN.replace("b,3", ",3"), {}, "column 'subject', row 4"),
        (CLEAN.splitlines()[0], {}, "no usable trial"),
        (CLEAN, {"where": "subject=c"}, "no row has 'c'"),
        (CLEAN, {"between": "choice"}, "row 3.*second group"),
        ("", {}, "empty"),
    ],
)
def test_bad_input_names_its_place(tmp_path, text, layout, message):
    with pytest.raises(jc.InputError, match=message):
        read(tmp_path, text, **layout)


def test_one_subject_in_two_files_is_refused(tmp_path):
    for name in "xy":
        (tmp_path / f"{name}.csv").write_text(CLEAN)
    with pytest.raises(jc.InputError, match="is in both"):
        jc.read_trials(tmp_path)


def test_reversed_responses_stop_the_run(experiment):
    with pytest.raises(jc.InputError, match=r"below chance.*--first"):
        jc.read_trials(experiment.to_frame(), first="green")


def test_circular_data_need_a_period():
    random = np.random.default_rng(0)
    angle = random.uniform(0, 180, 500)
    response = (angle + random.normal(0, 10, 500)) % 180
    with pytest.raises(jc.InputError, match="--period"):
        estimation_trials(angle, response)
    assert estimation_trials(angle, response, period=180).range == (0, 180)
    with pytest.raises(jc.InputError, match="radians"):
        estimation_trials(np.radians(angle), np.radians(response), period=180)


@pytest.mark.parametrize("garbage", [-6e66, np.inf, 9999])
def test_garbage_is_not_wrapped_into_an_angle(garbage):
    with pytest.raises(jc.InputError, match="row 2"):
        estimation_trials([10, garbage], [12, 20], period=180)


def test_an_undeclared_code_among_estimates_is_refused():
    with pytest.raises(jc.InputError, match=r"row 3.*--missing"):
        estimation_trials([10, 20, 30], [12, 20, -999])


def test_vectors_give_their_cosines():
    frame = pd.DataFrame(
        {
            "t1": [1],
            "t2": 0,
            "t3": 0,
            "x1_1": 3,
            "x1_2": 4,
            "x1_3": 0,
            "x2_1": 0,
            "x2_2": 0,
            "x2_3": 2,
        }
    )
    trials = jc.read_trials(frame.assign(choice=2), task="search", items="x", target="t")
    np.testing.assert_allclose(trials.inputs["similarity"][:, 0], [0.6, 0])
    assert (trials.layout.dimensions, trials.response[0]) == (3, 1)


def test_choosing_an_empty_place_is_refused():
    frame = pd.DataFrame({"s1": [0.1, 0.2], "s2": [0.5, None], "choice": 2})
    with pytest.raises(jc.InputError, match=r"row 2.*empty place"):
        jc.read_trials(frame, task="search", items="s")


def test_limits_are_enforced():
    wide = pd.DataFrame({f"red{i + 1}": [1.0] for i in range(300)}).assign(green=2, choice="red")
    with pytest.raises(jc.InputError, match="limit"):
        jc.read_trials(wide)
    with pytest.raises(jc.InputError, match="2 to 8 nodes"):
        jc.models.noise((0, 1), 9)
    with pytest.raises(jc.InputError, match="4,096"):
        jc.models.bayesian((0, 1), grid=10**6)


def test_none_is_an_answer_once_declared_and_never_a_silent_miss_in_a_search():
    frame = pd.DataFrame({"s1": [0.9, 0.2], "s2": 0.1, "choice": ["1", "none"]})
    assert list(jc.read_trials(frame, task="search", items="s", absent="none").response) == [0, 2]
    with pytest.raises(jc.InputError, match="--absent"):
        jc.read_trials(frame, task="search", items="s")


def test_a_file_read_like_a_folder_keeps_its_name_as_the_subject(tmp_path):
    for name in "12":
        (tmp_path / f"{name}.csv").write_text("red,green,choice\n2,1,red\n")
    assert jc.read_trials(tmp_path / "2.csv", jc.read_trials(tmp_path).layout).subjects == ["2"]


def test_cells_guarded_against_spreadsheets_are_read_back(tmp_path):
    frame = pd.DataFrame({"subject": ["=a"], "red": "-3;5", "green": "-1", "choice": "red"})
    jc.files.write_csv(frame, tmp_path / "t.csv")
    assert_same(jc.read_trials(frame), jc.read_trials(tmp_path / "t.csv"))


def test_values_for_one_column_are_alternatives(experiment):
    rules = ["subject=1", "subject=3", "prior!=uniform"]
    trials = jc.read_trials(experiment.to_frame(), where=rules)
    assert trials.subjects == ["1", "3"]
    assert "uniform" not in trials.condition("prior")


def test_a_row_of_totals_is_no_subject():
    frame = pd.DataFrame({"subject": ["a", "b", "Total"], "one": [-1, -2, -3], "two": [-2, -2, -4]})
    with pytest.raises(jc.InputError, match="row 3: 'Total' looks like a row of totals"):
        jc.read_evidence(frame)


def test_simulated_trials_are_still_known_as_such_once_exported(experiment):
    frame = experiment.to_frame()
    assert jc.read_trials(frame).simulated
    assert "simulated" not in jc.read_trials(frame.drop(columns="simulated")).to_frame()
