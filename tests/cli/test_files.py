"""A file as people save it gives the answer of the clean one, or a message that names the cause."""

import gzip
import unicodedata
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxpenreg as jpr
from benchmarks.workloads import data_file
from jaxpenreg.cli._reading import _connect
from tests.cli.sample import CSV, NAMES, TABLE, X, Y, with_cell, with_line

EUROPEAN = {"sep": ";", "decimal": ",", "index": False}
GROUPED = TABLE.assign(price=TABLE.price.map("{:,}".format))
SAME = {
    "plain": CSV,
    "tabs": TABLE.to_csv(sep="\t", index=False),
    "semicolons": TABLE.to_csv(sep=";", index=False),
    "decimal commas": TABLE.to_csv(**EUROPEAN),
    "quoted decimal commas": TABLE.to_csv(decimal=",", index=False),
    "mark, CRLF and index": "\ufeff" + TABLE.to_csv(lineterminator="\r\n"),
    "index saved twice": TABLE.reset_index(names="Unnamed: 0").to_csv(),
    "all quoted": TABLE.to_csv(quoting=1),
    "CR": CSV.replace("\n", "\r"),
    "padded": CSV.replace(",", " , "),
    "titles": "Sales, by shop\n\nMade in May,,,,\n" + CSV,
    "separator hint": "sep=;\n" + TABLE.to_csv(**EUROPEAN),
    "empty margins": "".join(f",{line},,\n" for line in with_line(9, ",,,,").splitlines()) + "\n\n",
    "decomposed accents": unicodedata.normalize("NFD", CSV),
    "thousands": GROUPED.to_csv(index=False),
    "thousands by points": GROUPED.assign(price=GROUPED.price.str.replace(",", ".")).to_csv(**EUROPEAN),
    "thousands by spaces": GROUPED.assign(price=GROUPED.price.str.replace(",", "\u202f")).to_csv(**EUROPEAN),
    "currency": GROUPED.assign(price="$" + GROUPED.price).to_csv(index=False),
    "accountants' minus": TABLE.assign(size=[f"({-x})" if x < 0 else x for x in TABLE["size"]]).to_csv(index=False),
    "typographic minus": CSV.replace("-", "\N{MINUS SIGN}"),
    "capital booleans": CSV.replace("True", "TRUE"),
}
REFUSED = {
    "stray text": (with_cell("size", 3, "1.2x"), "line 5: column 'size' has '1.2x', which is not a number"),
    "infinity": (with_cell("size", 3, "inf"), "line 5: column 'size' has 'inf'"),
    "overflow": (with_cell("size", 3, "1e999"), "line 5: column 'size' has '1e999'"),
    "text in the target": (with_cell("y", 0, "high"), "line 2: column 'y' has 'high'"),
    "question mark": (with_cell("price", 7, "?"), "missing in 'price' (1), first at table.csv, line 9."),
    "after blank lines": ("\n\n" + with_cell("région", 7, ""), "line 11."),
    "two marks": (with_cell("size", 3, "1,25"), "line 5: column 'size' has '1,25', but its decimal mark is '.'"),
    "either mark": ('a,y\n"1,250",1\n"2,500",2\n', "line 2: column 'a' has '1,250', which could be read two ways"),
    "either mark, by semicolons": ("a;y\n980;1\n1.250;2\n", "line 3: column 'a' has '1.250', which could be read"),
    "thousands among decimal commas": ("a;y\n980;1,5\n60,710;2\n", "line 3: column 'a' has '60,710', which could be"),
    "thousands among decimal points": ("a;y\n$980;1.5\n$1.250;2\n", "line 3: column 'a' has '$1.250', which could be"),
    "two currencies": ("a,y\n$1,1\n€2,2\n", "line 3: column 'a' has '€2', but also has $"),
    "short row": (with_line(4, "1,2,east,True"), "line 4 has 4 cells"),
    "long row": (with_line(4, "1,2,5,east,True,3"), "line 4 has 6 cells"),
    "footnote": (CSV + "Source: a survey\n", "line 62 has 1 cell"),
    "second header": (CSV + CSV, "line 62: column 'y' has 'y', so the header is repeated"),
    "totals": (CSV + f"{X[:, 0].sum()},{X[:, 1].sum()},Total,,{Y.sum()}\n", "line 62 holds the totals"),
    "open quote": (with_line(4, '1,2,"east,True,3'), "line 4: a quotation mark is never closed"),
    "twin names": (CSV.replace("price", "size"), "more than one column named 'size'"),
    "units": (TABLE.assign(price=TABLE.price.map("{} kg".format)).to_csv(), "'price' holds numbers with a unit"),
    "dates": (TABLE.assign(day=[f"2020-01-0{1 + k % 9}" for k in range(60)]).to_csv(), "'day' holds dates"),
    "names": (TABLE.assign(shop=[f"shop {k}" for k in range(60)]).to_csv(), "'shop' holds 60 different texts"),
    "spaces": (CSV.replace(",", " "), "--separator"),
    "empty": ("\n", "is empty"),
    "only a header": ("a,y\n", "no rows"),
}


def assert_clean_answer(outcome):
    assert outcome.json["feature_names"] == NAMES
    assert_array_equal(outcome.json["coef"], jpr.fit_path(X, Y).coef)


@pytest.mark.parametrize("form", SAME)
def test_ordinary_variants_give_one_answer(run, form):
    Path("table.csv").write_bytes(SAME[form].encode())
    assert_clean_answer(run("path", "table.csv", "--target", "y", "--json"))


@pytest.mark.parametrize("form", REFUSED)
def test_other_files_get_the_cause(refusal, form):
    text, cause = REFUSED[form]
    Path("table.csv").write_bytes(text.encode())
    assert cause in refusal("cv", "table.csv", "--target", "y")


def test_parquet_and_gzip(run, refusal):
    pl.read_csv(CSV.encode()).write_parquet("table.parquet")
    Path("table.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    for file in map(Path, ("table.parquet", "table.csv.gz")):
        assert_clean_answer(run("path", file, "-t", "y", "--json"))
        file.write_bytes(file.read_bytes()[:-20])
        assert f"{file} cannot be" in refusal("path", file, "-t", "y")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CSV.encode("cp1252"), ["--encoding", "cp1252"]),
        (CSV.encode("utf-16"), ["--encoding", "utf-16"]),
        (CSV.replace(",", " ").encode(), ["--separator", " "]),
    ],
    ids=["cp1252", "utf-16", "spaces"],
)
def test_the_flag_in_the_message_reads_the_file(run, refusal, content, flags):
    Path("table.csv").write_bytes(content)
    assert flags[0] in refusal("path", "table.csv", "-t", "y")
    assert_clean_answer(run("path", "table.csv", "-t", "y", "--json", *flags))


@pytest.mark.parametrize("layout", [{"index": False}, EUROPEAN])
def test_a_file_without_a_header_keeps_its_first_row(run, layout):
    TABLE.to_csv("table.csv", header=False, **layout)
    assert_array_equal(run("path", "table.csv", "-t", "-1", "--json").json["coef"], jpr.fit_path(X, Y).coef)


@pytest.mark.parametrize("separator", [";", "\t"])
def test_commas_in_every_number_and_name_do_not_separate(run, separator):
    table = TABLE[["size", "y"]].rename(columns="{}, in m".format)
    table.to_csv("table.csv", sep=separator, decimal=",", index=False)
    assert_array_equal(run("path", "table.csv", "-t", "y, in m", "--json").json["coef"], jpr.fit_path(X[:, :1], Y).coef)


@pytest.mark.parametrize(("last", "flags"), [("2,000", []), ("2", ["--decimal", "comma"])])
def test_three_decimals_follow_the_mark_of_the_file(run, last, flags):
    Path("table.csv").write_text(f"a;y\n0,5;60,710\n1;1,290\n2;0\n3;{last}\n")
    assert run("path", "table.csv", "-t", "y", "--json", *flags).json["intercept"][0] == pytest.approx(16)


@pytest.mark.parametrize("twin", ["East", "east.", "\N{FULLWIDTH LATIN SMALL LETTER E}ast"])
def test_levels_that_look_alike_get_a_note(run, twin):
    Path("table.csv").write_bytes(with_cell("région", 3, twin).encode())
    notes = run("path", "table.csv", "-t", "y").err
    assert all(part in notes for part in ("look alike", repr(twin), "'east'"))


def test_a_numeric_target_of_two_values_gets_a_note(run):
    TABLE.assign(y=(Y > 2).astype(int)).to_csv("table.csv", index=False)
    assert "--family binomial" in run("path", "table.csv", "-t", "y").err
    assert not run("path", "table.csv", "-t", "y", "--family", "gaussian").err


def test_semicolons_in_every_row_of_a_comma_file_do_not_separate(run):
    TABLE.assign(région=TABLE.région + ";a").to_csv("table.csv", index=False)
    assert_array_equal(run("path", "table.csv", "-t", "y", "--json").json["coef"], jpr.fit_path(X, Y).coef)


def test_codes_with_underscores_are_not_numbers(run):
    TABLE.assign(région=TABLE.région.map({"east": "1_1", "north": "1_2", "west": "2_1"})).to_csv("table.csv")
    assert_array_equal(run("path", "table.csv", "-t", "y", "--json").json["coef"], jpr.fit_path(X, Y).coef)


def test_a_file_name_is_never_a_pattern_or_an_address(run, refusal):
    Path("y=1").mkdir()
    Path("y=1/it's a.csv").write_text("a,y\n1,2\n")
    Path("y=1/it's [a].csv").write_bytes(CSV.encode())
    assert_clean_answer(run("path", "y=1/it's [a].csv", "-t", "y", "--json"))
    assert "only local files" in refusal("path", Path("y=1/it's a.csv").resolve().as_uri(), "-t", "y")


def test_the_database_is_confined_to_one_file(tmp_path):
    (tmp_path / "other.csv").write_text("a\n1\n")
    database = _connect(tmp_path / "table")
    for setting in ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access"):
        assert database.execute(f"SELECT current_setting('{setting}')").fetchone() == (False,)
    with pytest.raises(duckdb.PermissionException):
        database.read_csv(str(tmp_path / "other.csv"))


def test_missing_values_are_dropped_or_filled_and_reported(run):
    table = TABLE.astype(object)
    table.loc[0, "y"], table.loc[1, "size"], table.loc[2, "région"], table.loc[3, "price"] = "NA", "-", "", -99
    table.to_csv("table.csv", index=False)
    dropped = run("path", "table.csv", "-t", "y", "--na", "-99", "--missing", "drop", "--json")
    assert "Dropped 4 of 60 rows" in dropped.err
    assert_array_equal(dropped.json["coef"], jpr.fit_path(X[4:], Y[4:]).coef)

    filled = run("path", "table.csv", "-t", "y", "--missing", "fill", "--json")
    assert "Dropped 1 of 60 rows" in filled.err
    expected = np.insert(X, 2, np.arange(60) == 2, axis=1)
    expected[1, 0], expected[2, 3:6], expected[3, 1] = X[2:, 0].mean(), 0, -99
    assert filled.json["feature_names"][2] == "région=(missing)"
    assert_allclose(filled.json["deviance_ratio"], jpr.fit_path(expected[1:], Y[1:]).deviance_ratio, atol=1e-6)


@pytest.mark.parametrize(
    ("file", "code", "layout"),
    [("t.csv", "1e30", {}), ("t.csv", "+99", {}), ("t.csv", "-99,9", EUROPEAN), ("t.parquet", "-99.9", {})],
)
def test_a_code_for_missing_is_found_however_it_is_stored(refusal, file, code, layout):
    table = TABLE.assign(size=np.where(np.arange(60) == 3, float(code.replace(",", ".")), TABLE["size"]))
    table.to_csv("t.csv", **layout)
    table.astype({"size": np.float32}).to_parquet("t.parquet")
    assert "missing in 'size' (1)" in refusal("path", file, "-t", "y", f"--na={code}")


def test_a_code_does_not_take_its_neighbours(run):
    Path("table.csv").write_bytes(with_cell("price", 3, 100000000).encode())
    assert run("path", "table.csv", "-t", "y", "--na", "99999999", "--json").json["n_rows"] == 60


def test_a_constant_column_stays_constant_when_filled_in(run):
    TABLE.assign(flat=np.where(np.arange(60) > 22, np.nan, 0.1)).to_csv("table.csv", index=False)
    found = run("path", "table.csv", "-t", "y", "--missing", "fill", "--json").json
    assert found["scale"][-1] == 0
    assert_allclose(np.array(found["coef"])[:, :-1], jpr.fit_path(X, Y).coef)


def test_a_list_of_codes_is_not_taken_for_one(refusal):
    Path("table.csv").write_bytes(CSV.encode())
    assert "Repeat the option" in refusal("path", "table.csv", "-t", "y", "--na", "998,999")


@pytest.mark.parametrize(
    ("file", "arguments", "n_rows", "n_features", "mean"),
    [
        ("fish_bom", ["Weight(g)"], 159, 12, 398.326),
        ("gpa_semicolon_decimal_comma", ["univ_GPA"], 105, 1, 3.1729),
        ("credit_r_write_csv", ["Balance"], 400, 12, 520.015),
        ("college_text_rownames", ["Apps"], 777, 17, 3001.64),
        ("fuel_pandas_index_blanks", ["consume", "--missing", "fill"], 210, None, 5.2019),
        ("auto_imports_question_marks", ["-1", "--missing", "fill"], 201, None, 13207.13),
        ("airquality_semicolon_decimal_comma", ["C6H6(GT)", "--drop", "Date,Time"], 9357, 12, None),
        ("saopaulo_bom_split_decimal", ["Slowness in traffic (%)", "--missing", "fill"], 135, 18, None),
    ],
)
def test_real_files_are_fitted(run, file, arguments, n_rows, n_features, mean):
    path = run("path", data_file(f"messy/{file}.csv"), "--target", *arguments, "--n-lambdas", 1, "--json").json
    assert path["n_rows"] == n_rows
    assert n_features in (None, len(path["feature_names"]))
    assert mean is None or path["intercept"][0] == pytest.approx(mean, rel=2e-5)
    assert not any(name.partition("=")[2].replace(".", "").isdigit() for name in path["feature_names"])


@pytest.mark.parametrize(
    ("file", "target", "parts"),
    [
        ("fuel_pandas_index_blanks", "consume", ["'temp_inside'", "'specials'", "--missing"]),
        ("auto_imports_question_marks", "-1", ["'column2'", "--missing"]),
        ("airquality_semicolon_decimal_comma", "C6H6(GT)", ["'Date' holds dates", "--drop"]),
        ("algerian_fires_title_rows", "FWI", ["line 126"]),
    ],
)
def test_real_files_get_the_cause(refusal, file, target, parts):
    message = refusal("cv", data_file(f"messy/{file}.csv"), "--target", target)
    assert all(part in message for part in parts)
