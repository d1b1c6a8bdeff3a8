import dataclasses
import re

import numpy as np
import pytest
from conformance_launches import launches_of

import workbench as wb
from workbench import cli
from workbench.cli import selftest
from workbench.cli.selftest import checks, language
from workbench.cli.selftest.checks import FORMATS, Case, close, equal
from workbench.cli.selftest.tables import Row, table

X = np.arange(8.0)[:, None]


@pytest.mark.parametrize("case", selftest.cases(), ids=lambda case: case.name)
@pytest.mark.parametrize("where", wb.devices(), ids=str)
def test_case(where, case):
    failures = [str(check) for check in case.run(where) if check.problem]
    assert not failures, "\n".join(failures)


def test_every_claim_in_a_file_is_a_check():
    (case,) = selftest.cases(["divergence/loops"])
    assert len(case.run("cpu")) == case.arguments[1].count("SAME(") > 5


def test_launches_can_be_listed():
    (case,) = selftest.cases(["past 65535"])
    assert [launch.grid for launch in launches_of(case)] == [(1, 140_001, 1), (1, 1, 140_001)]


def test_a_table_names_each_row_that_is_wrong_or_does_not_compile():
    rows = [
        Row("x + 1", X + 1),
        Row("missing(x)", X),
        Row("min(x, 5.0f)", X),
        Row("x * 0", -0.0 * X, signed=True),
        Row("int(x) / 2", X.astype(int) // 2 + (X == 3)),
        Row("x", X, where=X < 0),
    ]
    assert [str(check) for check in table("cpu", "float", rows, X, X, X)] == [
        "missing(x): does not compile: use of undeclared identifier 'missing'",
        "x + 1: ok",
        "min(x, 5.0f): 2 of 8 wrong; at [6, 0]: x 6, y 6, z 6, got 5, expected 6",
        "x * 0: 8 of 8 wrong; at [0, 0]: x 0, y 0, z 0, got 0, expected -0",
        "int(x) / 2: 1 of 8 wrong; at [3, 0]: x 3, y 3, z 3, got 1, expected 2",
        "x: no input is in its domain",
    ]


def test_a_section_fails_when_wrong_or_unreached():
    body = "\nSAME(simd_sum(1), 32);\nif (i > 99) {\n  EXPECT(true);\n}"
    assert [str(check) for check in language.section("cpu", "", body, 40, 40)] == [
        "SAME(simd_sum(1), 32);: 8 of 40 wrong; at [32]: got 8, expected 32",
        "EXPECT(true);: no thread reached it",
    ]


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("\nscratch[0] = 1;  // refused", "compiled, but Apple's compiler refuses it"),
        ("\nmissing();\nscratch[0] = 1;  // refused", "refused for another line: source, line 2"),
    ],
)
def test_a_refusal_must_come_and_for_its_own_line(body, problem):
    (check,) = language.section("cpu", "", body, 1, 1)
    assert check.problem.startswith(problem)


@pytest.mark.parametrize(
    ("got", "want", "ulps", "right"),
    [
        (1 + 3 * 2.0**-23, 1, 4, True),
        (1 + 5 * 2.0**-23, 1, 4, False),
        (1 + 2.0**-23, 1 + 2.0**-25, 0, False),
        (0, 1e-40, 0, True),
        (0, 1e-37, 4, False),
        (np.inf, 1e39, 0, True),
        (3.4028234e38, np.inf, 4, False),
        (-np.inf, np.inf, 4, False),
        (np.nan, 1, 4, False),
        (1, np.nan, 4, False),
    ],
)
def test_tolerance(got, want, ulps, right):
    with np.errstate(all="ignore"):
        assert close(np.float64(got), np.float64(want), FORMATS["float"], ulps, 0) == right


def test_rounding_agrees_with_numpy():
    random = np.random.default_rng(0)
    x = random.normal(size=10_000) * 2.0 ** random.integers(-30, 20, 10_000)
    with np.errstate(over="ignore"):
        assert np.array_equal(FORMATS["half"].round(x), x.astype(np.float16))
    assert np.array_equal(FORMATS["float"].round(x), x.astype(np.float32))


def test_report_of_a_pass(capsys):
    assert selftest.main(["--device", "CPU", "-k", "Launch/Strides"]) == 0
    report = capsys.readouterr().out
    assert report.startswith(f"workbench {wb.__version__}, MLX ")
    assert re.search(r"ok +launch/strides +8/8\ncpu: 8 passed, 0 failed, in \d+ s\n$", report)


def test_report_goes_on_past_failures_and_errors(capsys, monkeypatch):
    def planted(device):
        yield equal("a sum", [1, 2], [1, 3])
        raise wb.KernelFault("it crashed")

    (good,) = selftest.cases(["launch/strides"])
    suite = [Case("planted/a", planted), dataclasses.replace(good, name="planted/b")]
    monkeypatch.setattr(selftest, "REGISTERED", [*checks.REGISTERED, *suite])
    assert selftest.main(["--device", "cpu", "-k", "planted"]) == 1
    report = capsys.readouterr().out
    assert "FAIL  planted/a" in report
    assert "a sum: 1 of 2 wrong; at [1]: got 2, expected 3" in report
    assert "stopped: KernelFault: it crashed" in report
    assert "cpu: 8 passed, 2 failed" in report


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["-k", "intgers"], "no case has 'intgers' in its name. Did you mean 'integers'?"),
        (["--device", "tpu"], "unknown device 'tpu'."),
    ],
)
def test_bad_options(capsys, argv, message):
    assert cli.main(["selftest", *argv]) == 2
    assert message in capsys.readouterr().err


def test_list_names_each_case_once(capsys):
    assert selftest.main(["--list"]) == 0
    names = capsys.readouterr().out.splitlines()
    assert len(names) == len(set(names)) == len(selftest.cases())
