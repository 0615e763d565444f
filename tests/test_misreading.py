"""Files that could be misread without a word. Each gives the clean result, or is refused."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import CASES, assert_same, case, estimation_trials, read_text, search_design

import jaxcode as jc
from jaxcode.cli import main

CLEAN = pd.read_csv(CASES / "clean.csv")
ITEMS = list(CLEAN.filter(regex=r"\d$"))


def refused(match, source, **layout):
    with pytest.raises(jc.InputError, match=match):
        jc.read_trials(source, **layout)


def test_lists_with_decimal_commas_equal_the_clean_file():
    assert_same(case("lists"), case("clean"))


@pytest.mark.parametrize("others", ["", ",0.5"])
@pytest.mark.parametrize("red, green", [("31,55", "20,7"), ("100,200", "300,400,500")])
def test_one_number_or_several_is_never_guessed(tmp_path, red, green, others):
    text = f'red,green,choice{",rt" * bool(others)}\n"{red}","{green}",red{others}\n'
    with pytest.raises(jc.InputError, match="--decimal"):
        read_text(tmp_path, text)


def test_the_decimal_mark_settles_one_number_or_two(tmp_path):
    text = 'red,green,choice\n"31,55","20,7",red\n'
    for decimal, items in {"comma": [31.55, 20.7], "point": [31, 55, 20, 7]}.items():
        assert read_text(tmp_path, text, decimal=decimal).inputs["items"][:, 0].tolist() == items


def test_thousands_follow_the_files_decimal_mark(tmp_path):
    trials = case("thousands", task="estimation", response="estimate")
    assert trials.inputs["stimulus"].tolist() == [800, 1200, 950, 1500, 600]
    assert trials.response.tolist() == [850, 1100, 1020, 1350, 700]
    assert_same(jc.read_trials(trials.to_frame(), trials.layout), trials)
    (file := tmp_path / "e.csv").write_text("subject;a;b\n1;-1.200;-1.190,5\n2;-980;-1.001\n")
    assert jc.read_evidence(file).to_numpy().tolist() == [[-1200, -1190.5], [-980, -1001]]
    with pytest.raises(jc.InputError, match=r"row 3: '1\.200'.*--decimal"):
        read_text(tmp_path, "stimulus;choice\n800;850\n1.200;900\n", task="estimation")


@pytest.mark.parametrize("seed", range(5))
def test_any_number_format_gives_the_same_numbers(tmp_path, seed):
    random = np.random.default_rng(seed)
    values = random.uniform(1, 5000, (30, 2)).round(seed % 4)
    for separator, mark, group in [
        (";", ",", "."),
        (";", ",", ""),
        ("\t", ".", ","),
        (",", ".", ""),
    ]:
        spelt = str.maketrans({".": mark, ",": group})
        rows = [[f"{x:,.{seed % 4}f}".translate(spelt) for x in [*row, 0.5]] for row in values]
        lines = [["x", "y", "rt"], *([*row[:2], f"0{mark}51"] for row in rows)]
        text = "\n".join(map(separator.join, lines))
        trials = read_text(tmp_path, text, task="custom", inputs="x", response="y")
        np.testing.assert_array_equal(np.c_[trials.inputs["x"], trials.response], values)


def test_a_comma_in_an_unused_column_changes_no_number(tmp_path):
    trials = read_text(tmp_path, 'red,green,keys,choice\n1.250,0.5,"1,2",red\n')
    assert trials.inputs["items"][:, 0].tolist() == [1.25, 0.5]
    assert trials.to_frame()["keys"][0] == "1,2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["é", "Größe €", "Ñandú–ü"])
def test_short_files_keep_their_letters(tmp_path, encoding, name):
    text = f"subject,red,green,choice\n{name},2,1,red\n"
    assert read_text(tmp_path, text, encoding).subjects == [name]


def test_rows_that_are_items_of_one_trial_are_refused():
    rows = pd.read_csv(CASES / "by_position.csv")
    for source in (CASES / "by_position.csv", rows.sort_values("position", kind="stable")):
        refused("column 'trial'.*share one answer", source)
    assert len(jc.read_trials(CLEAN.assign(trial=np.arange(360) % 30))) == 360


def test_a_stray_stimulus_is_refused_with_its_row_and_the_way_out():
    refused(r"'red2', row 42: '1155.0'.*--where 'red2<=99.98'.*--range", CASES / "typo.csv")
    assert len(case("typo", where="red2<=99.98")) == 359
    assert case("typo", range=(0, 2000)).range == (0, 2000)
    stimulus = np.r_[np.linspace(10, 90, 99), 0.3]
    with pytest.raises(jc.InputError, match="row 100"):
        estimation_trials(stimulus, scale="log")


@pytest.mark.parametrize("seed", range(20))
def test_skewed_stimuli_and_rare_levels_pass(seed):
    random = np.random.default_rng(seed)
    count = random.choice([30, 300, 3000])
    for stimulus in [
        random.lognormal(0, 1.5, count),
        random.exponential(size=count),
        random.normal(size=count).round(1),
        random.zipf(2, count).clip(max=98),
        random.choice([-1, 0, 1, 2, 3], count),
        random.choice([1, 2, 4, 8, 64], count),
    ]:
        assert len(estimation_trials(stimulus)) == count


def test_a_code_among_the_items_is_refused_or_blank():
    refused("'red5', row 2: '-99.0'.*--missing -99", CASES / "padded.csv")
    blanked = pd.read_csv(CASES / "padded.csv").replace(-99, np.nan)
    assert_same(case("padded", missing=-99), jc.read_trials(blanked))


@pytest.mark.parametrize("code", [-1, -999, 999])
def test_every_reader_knows_a_code(code):
    x = np.r_[np.linspace(10, 90, 40), code]
    frame = pd.DataFrame({"stimulus": x, "x1": x, "x2": 50.5, "target": 20, "choice": 2})
    for layout, kept in [
        ({"task": "estimation", "response": "target"}, 40),
        ({"task": "custom", "inputs": "x1"}, 40),
        ({"task": "search", "items": "x", "target": "target", "period": 180}, 41),
    ]:
        refused("row 41.*--missing", frame, **layout)
        assert len(jc.read_trials(frame, missing=code, **layout)) == kept


def test_a_responses_code_blanks_no_real_stimulus():
    frame = pd.DataFrame({"red": [1, 2, 3, 4], "green": [0, 3, 2, 1], "choice": [1, 2, 3, 1]})
    assert (jc.read_trials(frame, first=1, missing=3).inputs["side"] != 0).all()
    frame = frame.replace({"choice": {3: 0}})
    refused("may be a stimulus.*--range", frame, first=1, missing=0)
    assert len(jc.read_trials(frame, first=1, missing=0, range=(0, 4))) == 3


def test_a_code_is_no_angle():
    layout = dict(task="estimation", response="response", period=180)
    refused("row 2: '-1'.*--missing -1", CASES / "angles.csv", **layout)
    answered = pd.read_csv(CASES / "angles.csv").query("response >= 0")
    assert_same(case("angles", missing=-1, **layout), jc.read_trials(answered, **layout))


@pytest.mark.parametrize("rule", ["subject!=2,3", "prior!=unifrom", "prior>2", "red1>many"])
def test_a_rule_that_can_match_nothing_is_refused(rule):
    refused("no row has|number", CLEAN, where=rule)


def test_inequalities_keep_the_rows_that_pandas_keeps():
    kept = jc.read_trials(CLEAN, where=["red1>29.95", "red1<=80", "subject >= 2", "green1<90"])
    rows = CLEAN.query("29.95 < red1 <= 80 and subject >= 2 and green1 < 90")
    assert_same(kept, jc.read_trials(rows, range=kept.range))


def test_a_saved_rule_need_not_meet_its_value_in_another_file():
    layout = jc.read_trials(CLEAN, where="subject!=2").layout
    assert len(jc.read_trials(CLEAN[:50], layout)) == 50


def test_subjects_under_another_name_are_not_pooled_as_one(tmp_path):
    refused("--subject participant", CASES / "participant.csv")
    assert_same(case("participant", subject="participant"), case("clean"))
    for day in (0, 1):
        rows = CLEAN[day:100:2].rename(columns={"subject": "Subj_ID"})
        rows.to_csv(tmp_path / f"day{day}.csv", index=False)
    refused("--subject Subj_ID", tmp_path)


def test_one_reversed_subject_is_not_pooled_with_the_rest():
    trials = case("one_reversed")
    model = jc.models.constant(trials.range)
    for pool in (jc.fit, jc.sample):
        with pytest.raises(jc.InputError, match=r"subject '2'.*--where 'subject!=2'"):
            pool(model, trials)
    assert list(jc.fit(model, trials, per_subject=True).units["converged"]) == [True, False, True]


def test_every_file_of_a_folder_is_read_refused_or_named(tmp_path):
    CLEAN.query("subject == 1").to_csv(tmp_path / "s1.csv", index=False)
    CLEAN.query("subject == 3").to_csv(tmp_path / "s3.txt", sep="\t", index=False)
    (tmp_path / "s1.log").write_text("started")
    trials = jc.read_trials(tmp_path)
    assert trials.subjects == ["1", "3"]
    assert "Not read: 's1.log'" in repr(trials)
    (tmp_path / "s4.xls").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(64))
    refused("s4.xls", tmp_path)


def test_every_sheet_is_read_refused_or_named(tmp_path):
    for other, header in [(pd.DataFrame({"Notes": ["Run in May"]}), True), (CLEAN[50:], False)]:
        with pd.ExcelWriter(tmp_path / f"{header}.xlsx") as book:
            CLEAN[:50].to_excel(book, sheet_name="first", index=False)
            other.to_excel(book, sheet_name="second", index=False, header=header)
    assert "Not read: 'True.xlsx: second'" in repr(jc.read_trials(tmp_path / "True.xlsx"))
    refused("'first', 'second'", tmp_path / "False.xlsx")


def test_a_workbooks_error_is_no_blank(tmp_path):
    CLEAN[:20].to_excel(file := tmp_path / "t.xlsx", index=False)
    book = openpyxl.load_workbook(file)
    book.active["D5"] = "#REF!"
    book.save(file)
    refused("'red2', row 5: '#REF!' is not a number", file)


def test_ambiguous_tables_are_refused(tmp_path):
    refused("could mean the column 'red'", CLEAN.assign(red=CLEAN["red1"]))
    refused("row 361.*pasted twice", pd.concat([CLEAN, CLEAN]))
    header, *rows = CLEAN.to_csv(index=False).splitlines()
    with pytest.raises(jc.InputError, match="row 1 looks like data"):
        read_text(tmp_path, "\n".join([rows[0], header, *rows[1:]]))


@pytest.mark.parametrize(
    "name, options, winner",
    [("evidence_with_age", "--models a b", "a"), ("evidence_as_bic", "--holds bic", "BIC_good")],
)
def test_evidence_that_may_be_something_else_is_refused(tmp_path, capsys, name, options, winner):
    line = ["select", str(CASES / f"{name}.csv"), "--out", str(tmp_path / "o")]
    assert main(line) == 1
    assert options.split()[0] in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    assert main(line + options.split()) == 0
    group = pd.read_csv(tmp_path / "o" / "group.csv").set_index("model")
    assert group["expected_probability"][winner] == pytest.approx(13 / 14, abs=1e-3)


def test_evidence_is_suspect_by_its_values_too():
    table = pd.read_csv(CASES / "evidence_with_age.csv")
    with pytest.raises(jc.InputError, match="'years'"):
        jc.read_evidence(table.rename(columns={"age": "years"}).assign(schooling=range(12, 24)))
    with pytest.raises(jc.InputError, match="none is negative"):
        jc.read_evidence(table.drop(columns="age").abs())


def test_the_time_unit_is_declared_and_saved(tmp_path, capsys):
    design = search_design(200)
    model = jc.models.for_trials("search", design, precision="saturating")
    seconds = jc.simulate(model, design).to_frame()
    milliseconds = seconds.assign(time=seconds["time"].astype(float) * 1000)
    layout = dict(task="search", items="s", time="time")
    refused("row 1.*--time-unit ms", milliseconds, **layout)
    refused("does not suit --time-unit ms", seconds, time_unit="ms", **layout)

    fits = {}
    for unit, frame in {"s": seconds, "ms": milliseconds}.items():
        trials = jc.read_trials(frame, time_unit=unit, **layout)
        model = jc.models.for_trials("search", trials, precision="saturating")
        jc.save(jc.fit(model, trials, priors=True, starts=1), tmp_path / f"{unit}.nc")
        fits[unit] = jc.load(tmp_path / f"{unit}.nc")
        frame.to_csv(tmp_path / f"{unit}.csv", index=False)
    assert fits["ms"].trials.layout.time_unit == "ms"
    assert fits["ms"].log_likelihood == pytest.approx(fits["s"].log_likelihood)
    for fitted, other in [("s", "ms"), ("ms", "s")]:
        files = [str(tmp_path / name) for name in (f"{fitted}.nc", f"{other}.csv", "out")]
        assert main(["predict", *files[:2], "--out", files[2]]) == 1
        assert "suit" in capsys.readouterr().err


@pytest.mark.parametrize("separator", ["\t", ";", ","])
def test_a_pair_in_an_unused_column_makes_no_thousands(tmp_path, separator):
    lines = [["red", "green", "order", "choice"], ["6.223", "4.100", '"1,2"', "red"]]
    text = "\n".join(map(separator.join, lines))
    with pytest.raises(jc.InputError, match="--decimal"):
        read_text(tmp_path, text)
    assert read_text(tmp_path, text, decimal="point").range == (4.1, 6.223)


def test_a_formula_that_was_never_calculated_is_no_blank(tmp_path):
    CLEAN[:20].assign(red2="=C2+1").to_excel(tmp_path / "t.xlsx", index=False)
    refused(r"'red2', row 2: '=C2\+1'", tmp_path / "t.xlsx")


def test_the_rule_that_a_refusal_suggests_leaves_out_one_row():
    ragged = CLEAN.assign(red5=CLEAN["red5"].mask(CLEAN.index % 2 == 0).mask(CLEAN.index == 1, 5e3))
    refused("--where 'red5!=5000'", ragged)
    assert len(jc.read_trials(ragged, where="red5!=5000")) == 359


@pytest.mark.parametrize("code", [-100, 0, 9, 888])
def test_a_pile_that_ignores_the_stimulus_is_a_code_and_no_end(code):
    frame = pd.read_csv(CASES / "ratings.csv")
    frame.loc[::15, "estimate"] = code
    layout = dict(task="estimation", response="estimate")
    refused("row 1.*--missing", frame, **layout)
    assert jc.read_trials(frame, missing=code, **layout).layout.ends == (1, 7)


def test_times_have_codes_and_one_unit_too():
    frame = pd.DataFrame({"stimulus": np.arange(40), "t": [0.1, 0.5] * 19 + [999] * 2})
    layout = dict(task="estimation", time="t", responses=False)
    refused("row 39.*--missing 999", frame, **layout)
    assert "2 with no time" in repr(jc.read_trials(frame, missing=999, **layout))
    mixed = frame.assign(subject=np.arange(40) // 20, t=[0.1, 0.5] * 10 + [100, 500] * 10)
    refused("one unit", mixed, **layout)


def test_other_copies_are_refused_and_repeated_blocks_are_not(tmp_path):
    refused("copy earlier ones", CLEAN.loc[CLEAN.index.repeat(2)])
    refused("share one answer", pd.read_csv(CASES / "by_position.csv").drop(columns="trial"))
    for name in ("s1", "s1 (copy)"):
        CLEAN[:50].drop(columns="subject").to_csv(tmp_path / f"{name}.csv", index=False)
    refused("copy earlier ones", tmp_path)
    blocks = [CLEAN[:40].assign(trial=range(40), block=block) for block in (1, 2)]
    assert len(jc.read_trials(pd.concat(blocks))) == 80
