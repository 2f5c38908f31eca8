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
from snugalloc.cli.findings import size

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
        assert re.search(r"Held by +2.00 GiB .*:\d+ in block, from \S*shortage.py:\d+", report)
        replayed = json.loads(snug("replay", path, "--json", status=1))
        assert replayed["peak_live"] == peak and "died here" in replayed["error"]
    kinds = {head & 15 for head, _ in struct.iter_unpack("<2Q", trace.read_bytes()[4096:])}
    assert kinds == {0, 1, 2, 3, 5, 6, 7, 8, 9, 10}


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


def test_the_page_replaces_only_an_earlier_page(tmp_path):
    trace, page = tmp_path / "run.trace", tmp_path / "run.trace.html"
    trace.write_text("a 1 100 0\n")
    page.write_text("<!doctype html>mine")
    assert "is no page of snug's" in snug("report", trace, "--html", status=2)
    assert page.read_text() == "<!doctype html>mine"
    page.unlink()
    snug("report", trace, "--html")
    trace.write_text("a 1 4096 0\n")
    snug("report", trace, "--html")
    assert "4.00 KiB" in page.read_text() and len(list(tmp_path.iterdir())) == 2


def test_a_trace_outlives_commands_that_record_nothing_and_a_second_job(record, tmp_path):
    trace = record("take(1 << 30)")
    snug("run", "--trace", trace, "pyhton", "train.py", status=127)
    snug("run", "--trace", trace, sys.executable, tmp_path / "trian.py", status=2)
    assert "Peak live      1.00 GiB" in snug("report", trace)
    second = ["snug", "run", "--trace", str(trace), sys.executable, "-c", PRELUDE + "take(3 << 30)"]
    record(f"import subprocess; take(2 << 30); subprocess.run({second!r}, check=True)")
    (seconds,) = tmp_path.glob("run.snug.*")
    assert "2.00 GiB" in snug("report", trace) and "3.00 GiB" in snug("report", seconds)


def test_a_leftover_with_this_process_id_is_kept(record, tmp_path):
    trace = record("""
for suffix in "", f".{os.getpid()}":
    with open(os.environ["SNUG_TRACE"] + suffix, "w") as leftover: leftover.write("mine")
assert take(1 << 30)""")
    taken, own = sorted(tmp_path.glob("run.snug.*"))
    assert trace.read_text() == taken.read_text() == "mine" and "1.00 GiB" in snug("report", own)


CHURN = """
del os.environ["SIMGPU_CARD"]  # the simulator would write to that file
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
def churn():
    for _ in range(20_000): assert not snug.snug_free(take(1000))
def limit_files(size): import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
"""


def test_a_trace_that_is_overwritten_ends_and_the_job_goes_on(record):
    overwrite = "with open(os.environ['SNUG_TRACE'], 'w') as file: file.write('mine')"
    assert record(f"{CHURN}take(1)\n{overwrite}\nchurn(); assert take(1)").read_text() == "mine"


def test_a_trace_keeps_within_the_limit_on_a_files_size(record):
    report = snug("report", record(CHURN + "limit_files(100_000); assert take(1 << 30); churn()"))
    assert "Peak live      1.00 GiB" in report and "only the last events" in report
    trace = record(CHURN + "take(2 << 30); limit_files(50_000); churn()")
    assert "Peak live      2.00 GiB" in snug("report", trace)
    record(CHURN + "limit_files(0); assert take(3 << 30)")
    assert "Peak live      2.00 GiB" in snug("report", trace)


def test_a_closed_pipe_gives_no_traceback(root):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["snug", "report", root / "tests/tools/data/format-1.snug.xz"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


def test_format_1_opens(root):
    report = snug("report", root / "tests/tools/data/format-1.snug.xz")
    assert "Peak live      3.64 GiB" in report and "5,201 allocations" in report


def entry(action, addr=512, size=GIB):
    return {"action": action, "addr": addr, "size": size, "stream": 0}


def history(*entries):
    return pickle.dumps({"segments": [], "device_traces": [list(entries)]})


@pytest.mark.parametrize("free", ["free_requested", "free_completed"])
def test_a_snapshot_counts_blocks_from_before_its_history(tmp_path, free):
    entries = [entry("alloc"), entry(free, 1024, 2 * GIB), entry(free), entry("alloc")]
    (tmp_path / "run.pickle").write_bytes(history(*entries))
    assert "Peak live      3.00 GiB" in snug("report", tmp_path / "run.pickle")


def test_damaged_files_are_refused(root, tmp_path):
    whole = lzma.decompress((root / "tests/tools/data/format-1.snug.xz").read_bytes())
    for content, cause in [
        (whole[:100], "cut off in its header"),
        (whole[:5000], "cut off"),
        (whole[:8] + b"\x03" + whole[9:], "format 3; upgrade snug"),
        (whole[:4096] + b"\xff" * 16 + whole[4112:], "record 1: this is no record"),
        (b"a 1 100 0\r\n\r\na 2 20", "line 3: the file is cut off in this line"),
        (pickle.dumps([1, 2]), "no PyTorch memory snapshot but a pickled list"),
        (pickle.dumps({"segments": []})[:-3], "the pickle is cut off"),
        (b"PK\x03\x04", "an archive, as from torch.save"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 1 << 50), "more memory than the host has"),
        (history(), "neither memory nor a history"),
        (history({"action": "alloc"}), "damaged: entry 1 of GPU 0's history has no 'addr'"),
        (history(entry("alloc", size=-1)), "'size' of entry 1 of GPU 0's history is not a whole"),
        (history(entry("alloc"), entry("alloc")), "allocated twice without a free"),
        (pickle.dumps({"segments": [{"device": 0}]}), "segment 1 has no 'address'"),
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
