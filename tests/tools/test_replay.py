import gzip
import json
import lzma
import os
import subprocess

import pytest

MIB = 1 << 20
SAMPLE = "# two steps\na 1 3145728 0\na 2 512 7\nf 1\ns\na 1 8388608 0\nf 2\ns\n"


def snug_replay(*arguments, status=0):
    done = subprocess.run(
        ["snug", "replay", *map(str, arguments)],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def figures(*arguments, **keywords):
    return json.loads(snug_replay(*arguments, "--json", **keywords).stdout)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="run.trace"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def test_completes_just_above_its_peak(trace):
    roomy = figures(trace)
    assert roomy["stalls"] == 0
    capacity = roomy["peak_live"] + max(roomy["peak_live"] * 15 // 1000, 40 * MIB)
    tight = figures(trace, "--capacity", f"{capacity}B")
    assert roomy["peak_live"] <= tight["peak_held"] <= capacity == tight["capacity"]


def test_a_recorded_fixed_step_stops_mapping(root):
    result = figures(root / "bench/traces/gpt2_fixed.trace.xz")
    assert 0 < result["last_mapping_step"] <= 8 and result["steps"] == 20


def test_says_that_it_simulates(saved):
    report = snug_replay(saved(SAMPLE), "--fit").stdout
    assert "simulated GPU" in report and "modelled" in report and "Fits in      10.0 MiB" in report


def test_running_out_names_the_line(saved):
    result = figures(saved(SAMPLE), "--capacity", " 8 mb", status=1)
    assert not result["completed"] and result["failed_line"] == 6
    assert "Tried to allocate 8.00 MiB" in result["error"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("crlf.trace", SAMPLE.replace("\n", "\r\n").encode()),
        ("cr.trace", SAMPLE.replace("\n", "\r").encode()),
        ("bom.trace", b"\xef\xbb\xbf" + SAMPLE.encode()),
        ("loose.trace", SAMPLE.upper().replace(" ", " \t").replace("\n", " \n\n  ").encode()),
        ("unended.trace", SAMPLE.strip().encode()),
        ("latin1 ; $(name).trace", b"# caf\xe9\n" + SAMPLE.encode()),
        ("run.XZ", lzma.compress(SAMPLE.encode())),
        ("run.gz", gzip.compress(SAMPLE.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_save_them(saved, name, content):
    expected = figures(saved(SAMPLE))
    assert expected["peak_live"] == 8 * MIB + 512
    assert figures(saved(content, name)) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a 3 100", "expected `a ID BYTES STREAM`"),
        ("a 3 -1 0", "expected `a ID BYTES STREAM`"),
        ("a 3 1.5 0", "expected `a ID BYTES STREAM`"),
        ("a 3 99999999999999999999 0", "expected `a ID BYTES STREAM`"),
        ("a 3 18446744073709551615 0", "live blocks may add up"),
        ("a 1 100 0", "this block is live already"),
        ("f 2", "this block is not live"),
        ("x", "expected"),
        ("f\0", "this is not text"),
        ("#" * 70000, "a line may have at most"),
    ],
    ids=range(10),
)
def test_a_damaged_trace_is_refused_with_its_line(saved, line, cause):
    done = snug_replay(saved(f"{SAMPLE}{line}\n" + "s\n" * 100_000), status=2)
    assert f"run.trace: line 9: {cause}" in done.stderr and not done.stdout


def test_unreadable_input_is_refused(saved, tmp_path):
    cut_off = saved(lzma.compress(SAMPLE.encode())[:-20], "cut.xz")
    assert "ended before" in snug_replay(cut_off, status=2).stderr
    assert "No such file" in snug_replay(tmp_path / "absent", status=2).stderr
    assert "allocates nothing" in snug_replay(saved(""), status=2).stderr
    assert "with its unit" in snug_replay(saved(SAMPLE), "--capacity", "8000", status=2).stderr
