import json
import math
import random
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

SAMPLE = Path(__file__).with_name("tuning-v1.json")


def test_version_1_loads():
    found = wb.load_tuning(SAMPLE)
    assert found.best == {"threadgroup": (16, 16), "T": mx.float16, "LIMIT": math.inf}
    assert found.options == {
        "groups": (4, 4),
        "threadgroup": (16, 16),
        "template": {"T": mx.float16},
        "defines": {"LIMIT": math.inf},
        "threadgroup_memory": {0: 1024},
    }
    assert repr(found) == (
        "blur on cpu (Test): the best is threadgroup=16×16, T=float16, LIMIT=inf\n"
        "kernel time 1.00 ms; against the first 4.00× as fast; tried 3 of 4 in 1.50 s; rejected 1\n"
        "threadgroup  T        LIMIT  median   spread\n"
        "16×16        float16  inf    1.00 ms  10%     best\n"
        "8×8          float32  inf    4.00 ms  0.0%    4.00× as long\n"
        "Rejected threadgroup=8×8, T=float16, LIMIT=inf: wrong: out[0] is 2, not 1\n"
        "The time budget ran out. To go on from here, pass this result as resume=."
    )


def test_version_2_loads_with_its_rules_and_the_shapes_of_its_grid():
    found = wb.load_tuning(SAMPLE.with_name("tuning-v2.json"))
    assert (
        found.best == {"EACH": 4}
        and found.notes
        and found.header().endswith("#define N 64\n#define EACH 4\n")
    )
    kernel = wb.kernel("", "x", "out").with_options(**found.options)
    launch = kernel._bind(mx.ones(128)).launch
    assert "#define N 128" in launch.source.text and launch.grid == (16, 1, 1)
    assert launch.warnings[0].startswith("grid=16 was tuned for x of shape (64,)")


def test_what_is_saved_comes_back(fake, tmp_path):
    space = {"A": [1, 0.1, True, "é 2", -math.inf, mx.bfloat16, np.int8(7), (1, 2), 2**63]}
    found = fake.kernel(1e-3).tune(space=space, init=1j, shape={"out": (2, 2)})
    path = found.save(tmp_path / "new folder" / "résumé.json")
    again = wb.load_tuning(str(path))
    assert again == found and repr(again.space) == repr(found.space)
    json.loads(path.read_text(), parse_constant=pytest.fail)  # Strict JSON has no Infinity.
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(json.dumps(json.loads(path.read_bytes())).encode(encoding))
        assert wb.load_tuning(path) == found


def test_a_failed_save_says_why_and_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(wb.WorkbenchError, match=r"cannot save to .*folder: Is a directory"):
        wb.load_tuning(SAMPLE).save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "version 3, and this workbench reads up to version 2. Up"),
        ('"metal-workbench tuning"', '"other"', 'not a saved tuning: it does not have "format"'),
        ('"trials"', '"trails"', "not a saved tuning: it lacks 'trials'"),
        ("0.004", "-1", "a trial must have either positive times or a reason"),
        ("{", "[" * 100_000, "not a saved tuning"),
    ],
    ids=["newer", "other", "missing", "negative", "deep"],
)
def test_bad_files_are_refused(tmp_path, old, new, message):
    (path := tmp_path / "bad.json").write_text(SAMPLE.read_text().replace(old, new, 1))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load_tuning(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"cannot read .*none.json: No such file"):
        wb.load_tuning(tmp_path / "none.json")


def test_a_damaged_file_is_refused_or_else_usable(tmp_path):
    chance, path, refused = random.Random(0), tmp_path / "damaged.json", 0
    for _ in range(300):
        node = saved = json.loads(SAMPLE.read_text())
        while True:
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list) and chance.random() < 0.8):
                break
            node = node[key]
        node[key] = chance.choice([None, 0, -1, 1e308, 10**400, "x", [], {}, [[]], True])
        path.write_text(json.dumps(saved))
        try:
            assert "the best is" in repr(wb.load_tuning(path))
        except wb.WorkbenchError:
            refused += 1
    assert 100 < refused < 300
