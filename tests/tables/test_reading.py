import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxuq as uq
from jaxuq._data.tables import read_table

CLEAN = "run,speed,load\n1,0.75,3\n2,-1.5,4\n3,12.25,5\n"
SPEEDS = [0.75, -1.5, 12.25]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
ONE_COLUMN = "speed\n0,75\n-1,5\n12,25\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="speed", encoding="utf-8", **options):
        (path := tmp_path / "runs.txt").write_bytes(text.encode(encoding))
        table = read_table(path, [name, "load", "voltage"], **options)
        return table.numbers(table.require(name))

    return read


VARIANTS = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",", "    ").replace("\n", "\n  "),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "decimal commas in one column": ONE_COLUMN,
    "one column under a title": "Bench 3, hall 2\n\n" + ONE_COLUMN,
    "quoted decimal commas": 'run,speed\n1,"0,75"\n2,"-1,5"\n3,"12,25"\n',
    "padding and case": CLEAN.replace(",", " ,  ").upper(),
    "title": "Speed at nominal voltage and load\n\n" + CLEAN,
    "title that splits like the header": "Speed,bench 3\nrun,speed\n1,0.75\n2,-1.5\n3,12.25",
    "such a title over one column": "Speed, bench 3\n" + ONE_COLUMN,
    "title that is a name": "Speed\n" + CLEAN,
    "export details": "sep=;\nDate;2024\nvoltage;12\n;;\n" + GERMAN,
    "group names": ",measured,\n" + CLEAN,
    "units": CLEAN.replace("\n", "\n-,rad/s,Nm\n", 1),
    "one unit": CLEAN.replace("\n", "\n,rpm,\n", 1),
    "second names": CLEAN.replace("\n", "\nno,omega,torque\n[1],[1/s],[N m]\n", 1),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under a clean header": CLEAN.replace("\n", ",\n").replace("load,", "load"),
    "comments": CLEAN.replace("\n2", "\n# 9,9.9,9\n2"),
    "notes over two lines": 'note,speed\n"a,\nb",0.75\nc,-1.5\n,12.25',
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "exponents": "speed\n7.5E-01\n-15e-1\n+1.225e1",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(read, variant):
    assert read(VARIANTS[variant]).tolist() == SPEEDS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("header", ["Drehzahl für 20 °C [µs]", "côté [m/s²]", "n \u2013 \u20ac"])
def test_encodings(read, encoding, header):
    text = GERMAN.replace("speed", header)
    assert read(text, encoding=encoding, columns={"speed": header}).tolist() == SPEEDS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("run;speed\n1;1,234\n2;2,5", [1.234, 2.5]),
        ("run;speed\n1;1,234\n2;2,345", [1.234, 2.345]),
        ("run;speed\n1;1.234\n2;2.345", [1.234, 2.345]),
        ("load\tspeed\n0,5\t1,234", [1.234]),
        ("run;speed\n1;1.234,5\n2;1\u00a0234\u00a0567,5", [1234.5, 1234567.5]),
        ('run,speed\n1,"1,234.5"\n2,1.234', [1234.5, 1.234]),
        ("run,speed\n1,\n2,NaN\n3,NA\n4\n5,1", [np.nan] * 4 + [1]),
    ],
)
def test_numbers_that_the_table_makes_clear(read, text, expected):
    np.testing.assert_array_equal(read(text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('run,speed\n1,999\n2,"1,234"', "line 3: column 'speed' holds '1,234', which is ambiguous.*1234"),
        ("run;speed\n1;0,5\n2;1.234", "line 3.*'1.234', which is ambiguous"),
        ("load;speed\n0,5;1.234", "line 2.*ambiguous"),
        ("speed\n1,234\n2,345", "line 2.*ambiguous"),
        ("title\n\nrun,speed\n1,0.5\n\n2,fast", "line 6: column 'speed' holds 'fast', which is not a number"),
        ("speed\nbroken\n0.5", "line 2.*'broken'"),
        ("motor,speed\nA,broken\nB,0.5", "line 2.*'broken'"),
        ("speed,load\n0.5 V,3 Nm\n0.5,3", "line 2.*'0.5 V'"),
        ("speed,load\nerror,error\n0.5,3", "line 2.*'error'"),
        (CLEAN + CLEAN, "line 5.*'speed', which is not a number"),
        ("run,speed\n1,#DIV/0!", "line 2.*not a number"),
        ("run,speed\n1,0.5\n2,inf", "line 3.*infinite"),
        ("run,speed\n1,0,75\n2,0,5", "line 2 has 3 cells, but the header has 2"),
        ("run speed load\n1 0.5 3\n2 4\n3 0.5 3", "line 3 has 2 cells"),
        ('speed,note\n1,"open\n2,b\n3,c', "line 2: check the quotation marks"),
        (CLEAN + "Mean,3.83,4", "line 5.*summary"),
        ("run,sped\n1,2", "no column 'speed'. Did you mean 'sped'"),
        ("Speed,SPEED\n1,2", "more than one column"),
        ("speed,speed\n1,2", "more than one column"),
        ("run,speed\n", "no rows of data"),
        ("1,2\n3,4", "no row of column names"),
        ("", "empty"),
        ("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0", "neither delimited text nor a workbook"),
        ("PK\x03\x04 cut short", "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(uq.InputError, match=message):
        read(text)


def test_an_exact_header_wins(read):
    assert read("Speed,speed\n1,2").tolist() == [2]


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", ".")]),
)
def test_every_float_comes_back_exactly(tmp_path_factory, values, style):
    path, values = tmp_path_factory.mktemp("floats") / "t.csv", [0.5, *values]
    pd.DataFrame({"x": values, "y": 1}).to_csv(path, sep=style[0], decimal=style[1], index=False)
    assert read_table(path, ["x"]).numbers("x").tolist() == values


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the bench"])
    sheet = book.create_sheet("data")
    for row in [["Bench 3"], [], [None, "run", " Speed"], [None, "-", "rad/s"], [None, 1, 1.234], [None, 2, "2.5"]]:
        sheet.append(row)
    book.save(path := tmp_path / "runs.xlsx")
    assert read_table(path, ["speed"]).numbers("Speed").tolist() == [1.234, 2.5]
    sheet.append([None, 3, "#DIV/0!"])
    book.save(path)
    with pytest.raises(uq.InputError, match=r"line 7.*#DIV/0!"):
        read_table(path, ["speed"]).numbers("Speed")
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(uq.InputError, match="sheets"):
        read_table(path, ["speed"])


@pytest.mark.parametrize(
    "data",
    [
        {"speed": [1, None, 3]},
        {"speed": ["1", "", " 3,0"], "load": 3.0},
        {"speed": np.ma.array([1, 2, 3], mask=[0, 1, 0])},
        pd.DataFrame({"speed": pd.array([1, None, 3], "Int64"), "when": pd.Timestamp(0)}, index=[7, 3, 5]),
        pd.DataFrame({"speed": [1, np.nan, 3], "x": 0}).set_index("speed"),
    ],
)
def test_tables_in_memory(data):
    np.testing.assert_array_equal(read_table(data, ["speed"]).numbers("speed"), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("nowhere.csv", "no file 'nowhere.csv'"),
        (".", "Cannot read"),
        ([1, 2], "a path, a DataFrame or a dict"),
        ({}, "empty"),
        (pd.DataFrame({"speed": []}), "empty"),
        ({"speed": [1, 2], "load": [1]}, "differ in length"),
        ({"speed": [[1, 2], [3, 4]]}, "one value per row"),
        ({"speed": [1, "fast"]}, "row 1.*'fast'"),
        ({"speed": pd.to_timedelta([1], "s")}, "not a number"),
    ],
)
def test_other_bad_tables(data, message):
    with pytest.raises(uq.InputError, match=message):
        read_table(data, ["speed"]).numbers("speed")


def test_motor_logs_agree_with_pandas(shared):
    logs = [(path, {"skipinitialspace": True}) for path in (shared / "data/micromouse").glob("*.csv")]
    logs += [(path, {"sep": ";", "skiprows": 2}) for path in (shared / "data/robotino").glob("*.csv")]
    assert len(logs) == 8
    for path, options in logs:
        expected = pd.read_csv(path, **options).dropna(axis=1)
        table = read_table(path, expected.columns)
        for name in expected:
            np.testing.assert_allclose(table.numbers(name), expected[name], rtol=1e-15)


def test_reading_a_file_does_not_import_pandas(data):
    code = "import sys, jaxuq._data.tables as t; t.read_table(sys.argv[1], ['speed']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, data / "runs.csv"], text=True).split()
    assert "pandas" not in modules
