"""Recording a run, and `snug report`."""

import json
import lzma
import os
import pickle
import pty
import re
import signal
import struct
import subprocess
import sys

import pytest
from snugalloc._page import size

GIB = 1 << 30
# Runs statements on libsnug alone.
PRELUDE = """
import ctypes, os, signal, snugalloc
snug = ctypes.CDLL(snugalloc.library_path())
def take(size, device=0):
    ptr = ctypes.c_void_p()
    snug.snug_alloc(ctypes.byref(ptr), ctypes.c_size_t(size), device, None)
    return ptr
"""
HALF_RECORDS = (128 << 20) // 16


def snug(*arguments, status=0):
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        ["snug", *map(str, arguments)], capture_output=True, text=True, env=variables
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def record(on_gpu, tmp_path):
    def run(statements, status=0, **variables):
        trace = tmp_path / "run.snug"
        command = ["snug", "run", "--trace", trace, sys.executable, "-c", PRELUDE + statements]
        on_gpu(*command, status=status, SIMGPU_BYTES="0", **variables)
        return trace

    return run


def test_a_dying_run_in_both_its_recordings(scenario, tmp_path):
    trace, snapshot = tmp_path / "run.snug", tmp_path / "snapshot.pickle"
    done = scenario("shortage.dies", "run", SNUG_TRACE=str(trace), SNAPSHOT=str(snapshot))
    peak = int(done.stdout.split()[-1])
    scenario("shortage.dies", "native", SNAPSHOT=str(tmp_path / "native.pickle"))
    for path in (trace, snapshot, tmp_path / "native.pickle"):
        report = snug("report", path)
        assert f"Peak live      {size(peak)}" in report and "asking for 200.00 GiB" in report
        assert "Needs          at least 204.7" in report and "at least 268 GiB" in report
        assert json.loads(snug("replay", path, "--json"))["peak_live"] == peak
    kinds = {head & 15 for head, _ in struct.iter_unpack("<2Q", trace.read_bytes()[4096:])}
    assert kinds == {0, 1, 2, 3, 5, 6, 7, 8}


def test_a_killed_run_on_two_devices(record):
    statements = "take(1 << 30); take(3 << 30, 1); os.kill(os.getpid(), signal.SIGKILL)"
    trace = record(statements, status=-signal.SIGKILL, SIMGPU_DEVICES="2")
    report = snug("report", trace)
    assert "GPU 1" in report and "3.00 GiB" in report and "at least 4 GiB" in report
    assert "without a normal exit" in report and "host's memory" not in report
    assert "Peak live      1.00 GiB" in snug("report", trace, "--device", "0")
    assert "no GPU 5" in snug("report", trace, "--device", "5", status=2)


def test_a_failure_that_the_run_survives_is_no_bound(record):
    report = snug("report", record("take(1 << 40)\nfor _ in range(100): take(1 << 20)"))
    assert "1, after which the run went on" in report and "at least" not in report


def test_it_says_when_the_host_ran_out(record):
    trace = record("take(1 << 30); os._exit(0)")
    content = bytearray(trace.read_bytes())
    (used,) = struct.unpack_from("<Q", content, 32)
    for n, available_mib in enumerate([900, 500, 90]):
        struct.pack_into("<2Q", content, 4096 + 16 * (used + n), 8 | available_mib << 20, 60 * GIB)
    struct.pack_into("<Q", content, 32, used + 3)
    trace.write_bytes(content)
    assert "the host's memory ran out, not the GPU's: 90.00 MiB was left" in snug("report", trace)


def test_a_long_run_stays_bounded_and_keeps_its_peak(record, root, tmp_path):
    churn = tmp_path / "churn.so"
    source = """int snug_alloc(), snug_free();
        void churn(long n) { for (void *p; n--;) snug_alloc(&p, 1000L, 0, 0L), snug_free(p); }"""
    subprocess.run(
        ["cc", "-O2", "-shared", "-xc", "-", "-o", churn], input=source, text=True, check=True
    )
    trace = record(f"""
ctypes.CDLL(snugalloc.library_path(), ctypes.RTLD_GLOBAL)
snug.snug_free(take(5 << 30)); kept = take(1 << 30)
ctypes.CDLL({str(churn)!r}).churn(ctypes.c_long({HALF_RECORDS * 5 // 4}))
snug.snug_free(kept)""")
    assert trace.stat().st_size <= 257 << 20
    leader, follower = pty.openpty()
    done = subprocess.run(
        ["snug", "report", trace], stdout=subprocess.PIPE, stderr=follower, text=True
    )
    assert b"Reading [" in os.read(leader, 1000)
    os.close(leader), os.close(follower)
    assert "Peak live      5.00 GiB" in done.stdout and "only the last events" in done.stdout
    trace.unlink()


def test_no_file_of_the_users_is_lost(record, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    assert "is no trace" in snug("run", "--trace", notes, "true", status=2)
    assert "No such file" in snug("run", "--trace", tmp_path / "no/run.snug", "true", status=2)
    record("take(1 << 30)")
    child = PRELUDE + "take(3 << 30)"
    trace = record(
        f"import subprocess, sys; take(2 << 30); subprocess.run([sys.executable, '-c', {child!r}])"
    )
    (childs,) = tmp_path.glob("run.snug.*")
    assert "2.00 GiB" in snug("report", trace) and "3.00 GiB" in snug("report", childs)
    assert "the trace itself" in snug("report", trace, "--html", trace, status=2)
    assert notes.read_text() == "mine"


def test_format_1_opens(root):
    report = snug("report", root / "tests/tools/data/format-1.snug.xz")
    assert "Peak live      3.64 GiB" in report and "5,201 allocations" in report


def test_damaged_files_are_refused(root, tmp_path):
    whole = lzma.decompress((root / "tests/tools/data/format-1.snug.xz").read_bytes())
    for content, cause in [
        (whole[:100], "cut off in its header"),
        (whole[:5000], "cut off"),
        (whole[:8] + b"\x02" + whole[9:], "format 2; upgrade snug"),
        (whole[:4096] + b"\xff" * 16 + whole[4112:], "record 1: this is no record"),
        (b"a 1 100 0\r\n\r\na 2 20", "line 3: the file is cut off in this line"),
        (pickle.dumps([1, 2]), "no PyTorch memory snapshot"),
        (pickle.dumps({"segments": []})[:-3], "no PyTorch memory snapshot"),
        (pickle.dumps({"segments": [], "device_traces": [[{"action": "alloc"}]]}), "damaged"),
    ]:
        (tmp_path / "damaged").write_bytes(content)
        assert cause in snug("report", tmp_path / "damaged", status=2)


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "odd.pickle").write_bytes(pickle.dumps(MakesAFolder()))
    assert "nothing was run" in snug("report", tmp_path / "odd.pickle", status=2)
    assert not (tmp_path / "made").exists()


def test_the_page_in_a_browser(root, tmp_path):
    trace = tmp_path / "<img src=x> & more.trace.xz"
    trace.write_bytes((root / "bench/traces/unet3d_kfold.trace.xz").read_bytes())
    page = tmp_path / "page.html"
    assert "Smallest card  8 GiB" in snug("report", trace, "--html", page)
    assert not re.search("<script|<link|<img|https?:", page.read_text())
    measure = """<script>document.body.textContent = JSON.stringify({
        title: document.querySelector("h1").textContent,
        rows: document.querySelectorAll(".peak tr").length,
        lines: [...document.querySelectorAll("polyline")].map(line => line.getBBox().width),
        clipped: [...document.querySelectorAll("text")].filter(t => t.getBBox().x < 0).length
    })</script>"""
    page.write_text(page.read_text() + measure)
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={tmp_path}/profile",
        "--disable-background-networking",
    ]
    shown = subprocess.run(
        [*browser, "--dump-dom", page], capture_output=True, text=True, timeout=120
    )
    seen = json.loads(re.search("<body>(.*)</body>", shown.stdout, re.S)[1].strip())
    assert seen["title"] == "GPU memory of &lt;img src=x&gt; &amp; more.trace.xz"
    assert seen["rows"] == 13 and seen["clipped"] == 0
    assert len(seen["lines"]) == 2 and min(seen["lines"]) > 500
