"""CSV dialects give the same result as plain CSV, or an error that names the cause."""

import io
import json
import subprocess
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import difftree

HEADER = ["date", "flow", "T", "yield"]
ROWS = [
    [f"2025-01-{i + 1:02}", f"{0.25 * i - 1}", f"{300.5 + i * i}", f"{i / 8}"] for i in range(9)
]


def format_table(separator=",", end="\n", header=HEADER, rows=ROWS, cell=lambda text: text):
    return "".join(separator.join(map(cell, row)) + end for row in [header, *rows])


def replace_cell(text, row=3, column=1):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = text
    return format_table(rows=rows)


def use_decimal_comma(text):
    return text.replace(".", ",")


def quote_cell(text):
    return f'"{text}"'


EQUIVALENT_TABLES = {
    "semicolons and decimal commas": format_table(";", cell=use_decimal_comma),
    "quoted decimal commas": format_table(cell=lambda text: quote_cell(use_decimal_comma(text))),
    "tabs": format_table("\t"),
    "aligned with spaces": format_table("   "),
    "byte-order mark": "\ufeff" + format_table(header=HEADER[1:], rows=[row[1:] for row in ROWS]),
    "CRLF": format_table(end="\r\n"),
    "CR": format_table(end="\r"),
    "no last line end": format_table().rstrip(),
    "quotes and spaces": format_table(" , ", cell=quote_cell),
    "title": "Run 7, flow study\nExported;2025\n\n" + format_table(),
    "separator hint": "sep=;\n" + format_table(";"),
    "units": format_table(rows=[["", "m3/h", "[K]", "-"], *ROWS]),
    "dimensionless units": format_table(rows=[["", "-", "-", "-"], *ROWS]),
    "Markdown code block": "```csv\n" + format_table() + "```\n",
    "empty rows": format_table(rows=[*ROWS[:2], [""], ["  "], *ROWS[2:], ["", "", "", ""]]),
    "upper case": format_table(header=[name.upper() for name in HEADER]),
    "index column": format_table(
        header=["", *HEADER], rows=[[str(i), *r] for i, r in enumerate(ROWS)]
    ),
    "trailing separator": format_table(end=",\n"),
    "ragged remarks": format_table(
        header=[*HEADER, "note"], rows=[[*ROWS[0], '"a, ""b""\nc"'], *ROWS[1:]]
    ),
    "typographic minus": format_table().replace(",-", ",\u2212"),
    "comment header": "# " + format_table(),
    "comment header with spaces": "# exported from run 7: yield\n# " + format_table(" "),
    "comment marker as a cell": "#\t" + format_table("\t"),
    "row number column named #": format_table(
        " ", header=["#", *HEADER], rows=[[str(i), *row] for i, row in enumerate(ROWS)]
    ),
    "comments": format_table(
        rows=[
            ["# warm-up"],
            *ROWS[:4],
            ['# pump 2,"new, 5'],
            ["# 2025-02-01", "7", "8", "9"],
            *ROWS[4:],
        ]
    ),
    "commented-out row": format_table(
        header=HEADER[1:], rows=[*(row[1:] for row in ROWS), ["#7", "8", "9"]]
    ),
    "labels that start with #": format_table(rows=[[f"#{i}", *r[1:]] for i, r in enumerate(ROWS)]),
    "percent signs": format_table(rows=[[*row[:3], row[3] + "%"] for row in ROWS]),
    "spaced percent signs": format_table(
        ";", rows=[[r[0], r[1] + "\u00a0%", *r[2:]] for r in ROWS], cell=use_decimal_comma
    ),
    "scenario labels": format_table(
        rows=[[label, *r[1:]] for label, r in zip(["min", *"abcdefg", "max"], ROWS, strict=True)]
    ),
    "serial dates": format_table(rows=[[str(45658 + i), *row[1:]] for i, row in enumerate(ROWS)]),
}

INVALID_TABLES = {
    "empty cell": (replace_cell(""), "line 5, column 'flow': the value is missing"),
    "NaN in the first row": (replace_cell("NaN", row=0), "line 2, column 'flow'"),
    "spreadsheet error": (replace_cell("#DIV/0!"), "line 5, column 'flow'"),
    "overflow": (replace_cell("1e999"), "line 5, column 'flow'"),
    "word": (replace_cell("about 3"), "line 5, column 'flow'"),
    "row of missing values": (format_table(rows=[["n/a"] * 4, *ROWS]), "line 2"),
    "unit in every cell": (
        format_table(rows=[[r[0], r[1] + " kg", *r[2:]] for r in ROWS]),
        "'flow'",
    ),
    "thousands or decimal": (replace_cell('"1,234"'), "--decimal"),
    "two decimal marks": (replace_cell('"1,5"'), "decimal point"),
    "extra cell": (replace_cell("1,5"), "line 5"),
    "short row": (format_table(rows=[*ROWS[:3], ROWS[3][:3], *ROWS[4:]]), "line 5"),
    "open quote": (replace_cell('"1'), "line 5: a quote"),
    "totals": (format_table(rows=[*ROWS, ["Total", "1", "2", "3"]]), "line 11: 'Total'"),
    "subtotals": (
        format_table(rows=[ROWS[0], ["Subtotal", "1", "2", "3"], *ROWS]),
        "line 3: 'Subtotal'",
    ),
    "totals below a category": (
        format_table(rows=[["mean", "1", "2", "3"], *ROWS, ["Total", "1", "2", "3"]]),
        "line 12: 'Total'",
    ),
    "a first run without values": (
        format_table(rows=[["run1", "", "", ""], *ROWS]),
        "line 2, column",
    ),
    "a first run of dashes": (
        format_table(rows=[["run1", "-", "-", "-"], *ROWS]),
        "line 2, column",
    ),
    "missing column": (format_table(header=["date", "flow", "T", "other"]), "no column 'yield'"),
    "repeated name": (format_table(header=["date", "flow", "yield", "yield"]), "ambiguous"),
    "no header": (format_table(header=ROWS[0][1:], rows=[row[1:] for row in ROWS]), "no header"),
    "header wider than rows": (
        format_table(" ", header=["T", "(K)", "flow", "yield"], rows=[r[1:] for r in ROWS]),
        "has 4 cells",
    ),
    "header narrower than rows": (format_table(header=HEADER[1:]), "has 4 cell(s)"),
    "spreadsheet error in first cell": (
        format_table(header=HEADER[1:], rows=[*(r[1:] for r in ROWS), ["#N/A", "8", "9"]]),
        "line 11, column 'flow'",
    ),
    "comment or label": (replace_cell("#4", column=0), "line 5: '#4'"),
    "one percent sign": (replace_cell("12.5%"), "line 5, column 'flow': '12.5%' has a percent"),
    "thousands point among semicolons": ("x;yield\n950;1\n1.000;2\n", "line 3, column 'x'"),
    "thousands point among tabs": ("x\tyield\n950\t1\n1.000\t2\n", "--decimal"),
    "no rows": (format_table(rows=[]), "no data rows"),
    "nothing": ("", "is empty"),
}


def fit_linear_model(run, tmp_path, content, *options, code=0):
    (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    arguments = "fit", "data.csv", "--target", "yield", "--binaries", 0, "-o", "model.json"
    return run(*arguments, *options, code=code)


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_dialect_gives_same_predictions_as_plain_csv(run, tmp_path, name):
    results = []
    for content in format_table(), EQUIVALENT_TABLES[name]:
        fit_linear_model(run, tmp_path, content)
        results.append(run("predict", "model.json", "data.csv").stdout.lower())
    assert results[0] == results[1]
    assert len(results[0].splitlines()) == 1 + len(ROWS)


@pytest.mark.parametrize("name", INVALID_TABLES)
def test_invalid_table_error_names_cause(run, tmp_path, name):
    content, expected = INVALID_TABLES[name]
    assert expected in fit_linear_model(run, tmp_path, content, code=2).stderr
    assert not (tmp_path / "model.json").exists()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16be", "windows-1252"])
@pytest.mark.parametrize(
    "command",
    [
        "fit data.csv --target yield --binaries 0 -o -",
        "predict model.json data.csv",
        "report model.json data.csv -o -",
        "sobolev data.csv --x T°C --y yield -o study",
    ],
)
def test_encoding_option_gives_same_result_as_utf8(run, tmp_path, command, encoding):
    content = format_table(header=["date", "flow", "T°C", "yield"])
    fit_linear_model(run, tmp_path, content)
    expected = run(*command.split()).stdout
    (tmp_path / "data.csv").write_bytes(content.encode(encoding))
    assert "--encoding" in run(*command.split(), code=2).stderr
    assert run(*command.split(), "--encoding", encoding).stdout == expected


def test_wrong_encoding_is_rejected(run, tmp_path):
    content = replace_cell("é", column=0)
    assert (
        "line 5" in fit_linear_model(run, tmp_path, content, "--encoding", "ascii", code=2).stderr
    )
    assert "'abc'" in fit_linear_model(run, tmp_path, content, "--encoding", "abc", code=2).stderr


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_savetxt_header_names_match_their_columns(run, tmp_path, delimiter):
    values = np.random.default_rng(0).random((8, 4)) + 10 * np.arange(4)
    header = delimiter.join(["T", "flow", "y", "z"])
    np.savetxt(tmp_path / "data.txt", values, delimiter=delimiter, header=header)
    run("fit", "data.txt", "--inputs", "T,flow", "--target", "y", "--binaries", 0, "-o", "m.json")
    model = difftree.load(tmp_path / "m.json")
    assert np.array_equal(model.x_max_, values[:, :2].max(axis=0))
    assert 20 < model.predict(values[:, :2]).mean() < 21


def make_random_frame(seed, row_count):
    values = np.random.default_rng(seed).random((row_count, 3)) * [5, 80, 1] + [0, 300, 0]
    return pd.DataFrame(values, columns=HEADER[1:])


@pytest.mark.parametrize(("seed", "row_count"), [(0, 6), (1, 40), (2, 700)])
@pytest.mark.parametrize(
    "statistics",
    [
        {"Avg": "mean", "Min": "min", "Max": "max", "Std Dev": "std", "Median": "median"},
        {"Std. Dev.": "std"},
        {"MAX:": "max"},
        {"": "sum"},
        {"": "mean"},
        {"all runs": "sum"},
    ],
)
def test_trailing_summary_row_error_names_line(run, tmp_path, statistics, seed, row_count):
    frame = make_random_frame(seed, row_count).rename(index="run{}".format)
    summary = frame.agg(list(statistics.values())).set_axis(list(statistics))
    content = pd.concat([frame, summary]).to_csv(float_format="%.3f")
    assert f"line {row_count + 2}:" in fit_linear_model(run, tmp_path, content, code=2).stderr


@pytest.mark.parametrize(
    "rows",
    [
        [[-1, -1, 2], [1, -1, 4], [-1, 1, 6], [1, 1, 8], [0, 0, 5]],
        [[2**i, 2**i / 4, i] for i in range(11)],
        [[10, 1, 3], [20, 5, 1], [30, 2, 4], [60, 4, 2]],
    ],
    ids=["centre point", "doubling series", "coincidental sum"],
)
def test_design_points_are_not_summary_rows(run, tmp_path, rows):
    content = pd.DataFrame(rows, columns=HEADER[1:]).to_csv(index=False)
    assert json.loads(fit_linear_model(run, tmp_path, content, "--json").stdout)["rows"] == len(
        rows
    )


def infer_inputs(run, frame, code=0):
    """Return the inferred inputs of a fit of column y, or the error message."""
    arguments = "fit", "-", "--target", "y", "--model", "cart", "-o", "m.json", "--json"
    result = run(*arguments, stdin=frame.to_csv(index=False), code=code)
    return result.stderr if code else json.loads(result.stdout)["inputs"]


@pytest.mark.parametrize(
    ("name", "values", "is_input"),
    [
        ("id", 1000 + 7 * np.arange(30), False),
        ("Run", np.arange(30) // 2, False),
        ("index", np.arange(30)[::-1], False),
        ("RunOrder", np.arange(30) * 7 % 30, False),
        ("sample_id", np.arange(30) * 77 % 101, False),
        ("timestamp", 45000.5 + np.arange(30), False),
        ("time", 1_700_000_000 + 60 * np.arange(30), False),
        ("Versuch", 1 + np.arange(30), False),
        ("time", 5 * np.arange(30), True),
        ("refractive_index", np.linspace(1.3, 1.5, 30), True),
        ("catalyst_id", np.arange(30) % 3, True),
        ("run time", np.arange(30) * 77 % 101, True),
    ],
)
def test_row_identifiers_are_not_inferred_as_inputs(run, name, values, is_input):
    frame = make_random_frame(0, 30).rename(columns={"yield": "y"}).assign(**{name: values})
    assert infer_inputs(run, frame) == ["flow", "T", *[name] * is_input]


@pytest.mark.parametrize(("seed", "row_count"), [(0, 150), (1, 400), (2, 3000)])
@pytest.mark.parametrize(
    "other_output", ["a * b / (1 + c)", "exp(-2 * a) * b + 0.003 * noise", "2 * a - b + c / 3"]
)
def test_other_output_among_inferred_inputs_is_rejected(run, other_output, seed, row_count):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((row_count, 4)), columns=["a", "b", "c", "y"])
    frame["z"] = frame.assign(noise=rng.normal(size=row_count)).eval(other_output)
    message = infer_inputs(run, frame, code=2)
    assert "'z' is a function" in message
    assert "--inputs" in message


def test_counter_that_determines_other_columns_is_not_dropped(run):
    x = np.arange(1, 41)
    frame = pd.DataFrame({"stages": x, "y": np.sqrt(x), "cost": x**2 + 3})
    assert "--inputs" in infer_inputs(run, frame, code=2)


def test_counter_is_kept_if_no_other_input_varies(run):
    x = np.arange(1, 41)
    frame = pd.DataFrame({"stages": x, "pressure": 2.5, "y": np.sqrt(x)})
    assert "stages" in infer_inputs(run, frame)


def test_counter_in_a_short_table_is_ambiguous(run):
    x = np.arange(1, 16)
    frame = pd.DataFrame({"stages": x, "y": np.sqrt(x), "duty": x**2 + 3})
    assert "--inputs" in infer_inputs(run, frame, code=2)


def make_plant_log(rng):
    drifts = rng.normal(size=(1500, 2)).cumsum(axis=0)
    return drifts @ rng.normal(size=(2, 6)) + 0.2 * rng.normal(size=(1500, 6))


def make_daily_cycles(rng):
    phases = np.linspace(0, 30, 1500)[:, None] * [1, 1, 2, 2] + rng.random(4) * 6
    return np.sin(phases) + 0.01 * rng.normal(size=phases.shape)


def make_catalogue_design(rng):
    sizes = rng.choice([1.0, 1.5, 2.0, 3.0, 4.0, 6.0], 200)
    return np.c_[sizes, sizes**2, rng.random(200)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "make_inputs",
    [
        lambda rng: np.c_[rng.dirichlet(np.ones(5), 80), 300 * rng.random(80)],
        lambda rng: np.c_[rng.dirichlet(np.ones(3), 300), 100 * rng.dirichlet([9, 1, 1], 300)],
        lambda rng: rng.dirichlet(np.ones(4), 200).round(2),
        lambda rng: rng.random((30, 12)),
        make_plant_log,
        make_daily_cycles,
        make_catalogue_design,
    ],
    ids=["mixture", "two mixtures", "rounded mixture", "wide", "log", "cycles", "catalogue"],
)
def test_constrained_or_correlated_inputs_are_accepted(run, make_inputs, seed):
    X = make_inputs(np.random.default_rng(seed))
    frame = pd.DataFrame(X).add_prefix("x")
    assert infer_inputs(run, frame.assign(y=X[:, 0] * X[:, 1])) == list(frame)


def test_duplicate_column_error_names_column(run, tmp_path):
    content = format_table(header=["date", "T", "T", "yield"])
    assert (
        "header has two columns named 'T'"
        in fit_linear_model(run, tmp_path, content, code=2).stderr
    )


@pytest.mark.parametrize(("mark", "expected_max"), [("point", 2500), ("comma", 2.5)])
def test_decimal_option_resolves_ambiguous_mark(run, tmp_path, mark, expected_max):
    content = "x;yield\n1,250;1\n2,500;2\n"
    fit_linear_model(run, tmp_path, content, code=2)
    fit_linear_model(run, tmp_path, content, "--decimal", mark)
    assert difftree.load(tmp_path / "model.json").x_max_ == [expected_max]


def test_reads_grouped_digits_and_accented_names(run, tmp_path):
    fit_linear_model(run, tmp_path, "débit;yield\n1.250,5;1\n3\u00a0040,552;2\n2'000;4\n")
    model = difftree.load(tmp_path / "model.json")
    assert [*model.x_min_, *model.x_max_] == [1250.5, 3040.552]
    output = run("predict", "model.json", "-", stdin="DÉBIT\n[-]\n2000\n")
    assert float(output.stdout.split()[1]) == model.predict([[2000]])[0]
    assert "line 2" in output.stderr


def test_gradient_columns_are_not_inputs(run, tmp_path):
    x = np.linspace(0, 1, 8)
    frame = pd.DataFrame({"a": x, "b": x**2, "yield": 3 * x, "dyield/da": 3.0, "dyield/db": 0.0})
    summary = json.loads(fit_linear_model(run, tmp_path, frame.to_csv(), "--json").stdout)
    assert summary["inputs"] == ["a", "b"]
    assert summary["gradients"]
    incomplete = frame.drop(columns="dyield/db").to_csv()
    assert "'dyield/db'" in fit_linear_model(run, tmp_path, incomplete, code=2).stderr


@pytest.fixture(scope="module")
def identity_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("identity") / "model.json"
    difftree.from_weights([np.eye(2)], [np.zeros(2)]).save(path)
    return path


@given(
    values=st.lists(st.tuples(*[st.floats(-1e300, 1e300)] * 2), min_size=1, max_size=30),
    separator=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_numbers_round_trip_exactly(difftree_program, identity_model, values, separator, end):
    rows = [[repr(b), "text", repr(a)] for a, b in values]
    content = format_table(separator, end, ["X1", "note", "x0"], rows)
    arguments = [difftree_program, "predict", identity_model, "-"]
    output = subprocess.run(
        arguments, input=content.encode(), capture_output=True, check=True
    ).stdout
    assert np.array_equal(
        np.loadtxt(io.BytesIO(output), delimiter=",", skiprows=1, ndmin=2), values
    )


def test_reads_records_across_buffer_boundaries(run, tmp_path, identity_model):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30000, 2)), columns=["x0", "x1"])
    frame.insert(1, "note", 'two\r\n"lines"')
    frame.to_csv(tmp_path / "long.csv", lineterminator="\r\n")
    output = io.StringIO(run("predict", identity_model, "long.csv").stdout)
    assert np.array_equal(np.loadtxt(output, delimiter=",", skiprows=1), frame[["x0", "x1"]])


def test_predict_streams_output_before_end_of_input(difftree_program, identity_model):
    arguments = [difftree_program, "predict", identity_model, "-"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        process.stdin.write(b"x0,x1\n" + b"1,2\n" * 10000)
        process.stdin.flush()
        first_lines = process.stdout.readline() + process.stdout.readline()
        process.communicate()
        watchdog.cancel()
    assert first_lines == b"y0,y1\n1,2\n"


@pytest.mark.parametrize("missing_cell", ["", '""'])
def test_blank_line_in_single_column_table_is_missing_value(run, tmp_path, missing_cell):
    fit_linear_model(run, tmp_path, "x,yield\n1,2\n2,4\n")
    assert len(run("predict", "model.json", "-", stdin="x\n1\n2\n\n").stdout.split()) == 3
    result = run("predict", "model.json", "-", stdin=f"x\n1\n{missing_cell}\n2\n", code=2)
    assert "line 3, column 'x': the value is missing" in result.stderr


def test_long_integer_labels_remain_distinct_classes(run, tmp_path):
    codes = [2**60, 2**60 + 1]
    content = f"x,y\n1,{codes[0]}\n2,{codes[1]}\n"
    run("fit", "-", "--target", "y", "--model", "classifier", "-o", "m.json", stdin=content)
    assert difftree.load(tmp_path / "m.json").classes_.tolist() == codes


@pytest.mark.parametrize("kind", ["cart", "smoother", "soft --leaves constant"])
def test_models_without_slopes_ignore_gradients(run, kind):
    arguments = "fit", "-", "--target", "y", "-o", "-", "--model", *kind.split()
    result = run(*arguments, stdin="x,y,dy/dx\n1,1,2\n2,4,4\n3,9,6\n")
    assert "ignored the gradients" in result.stderr
    assert result.stdout == run(*arguments, stdin="x,y\n1,1\n2,4\n3,9\n").stdout
