"""`snug measure`, and what `snug report` makes of sites. The jobs use libsnug alone, for speed."""

import json
import pickle
import re
import subprocess
import sys

import pytest
from snugalloc.cli import largest

pytestmark = pytest.mark.simulated
MIB, GIB = 1 << 20, 1 << 30
PRELUDE = """import ctypes, os, signal, sys, time
from snugalloc.binding import snug, last_error
from snugalloc.frameworks import lines, stopping
lines.start(None), stopping.start(None)
def take(mib):
    ptr = ctypes.c_void_p()
    if snug.snug_alloc(ptr, mib << 20, 0, None): sys.exit(last_error())
    return ptr
"""
FIRST_LINE = PRELUDE.count("\n") + 1


@pytest.fixture
def measure(on_gpu):
    def run(statements, *flags, words=(), status=0):
        command = ["snug", "measure", "--json", *flags, sys.executable, "-c", PRELUDE + statements]
        done = on_gpu(*command, *words, size="2GiB", status=status, SIMGPU_BYTES="0")
        return json.loads(done.stdout.splitlines()[-1]), done.stdout + done.stderr

    return run


def test_the_overflow_that_it_names_is_enough(measure, on_gpu):
    job = "[take(300) for _ in range(12)]"
    found, text = measure(job)
    assert found["peak_bytes"] == 3600 * MIB and found["smallest_card_gib"] == 6
    assert f"3.52 GiB  <string>:7 in take, from <string>:{FIRST_LINE}" in text
    assert "--overflow 2G" in text and found["largest"] is None
    for overflow, status in (("2G", 0), ("1G", 1)):
        command = ["snug", "run", "--overflow", overflow, sys.executable, "-c", PRELUDE + job]
        on_gpu(*command, size="2GiB", status=status, SIMGPU_BYTES="0")


def test_a_leak_or_a_crash_gets_no_card(measure):
    found, text = measure(
        "while True:\n snug.snug_free(take(99))\n take(9)", "--steps", "9", status=1
    )
    assert found["needs_bytes"] is None and f"<string>:{FIRST_LINE + 2}" in found["verdict"]
    assert "leaks" in found["reason"] and "Smallest card" not in text
    found, text = measure("take(9); sys.exit(3)", status=1)
    assert "failed with status 3" in found["reason"] and "Smallest card" not in text
    assert "allocated nothing" in measure("pass", status=1)[0]["reason"]


def test_ctrl_c_gives_what_it_has_seen(measure):
    found, text = measure("take(700); os.kill(os.getppid(), 2); time.sleep(99)", status=130)
    assert found["peak_bytes"] == 700 * MIB and found["is_lower_bound"] and "at least" in text


def test_it_covers_every_process(measure):
    found, text = measure("take(900 if os.fork() and os.wait() else 1200)")
    assert found["peak_bytes"] == 1200 * MIB and len(found["ranks"]) == 2 and "900.00 MiB" in text


def test_the_largest_value_that_fits(measure):
    job = "take(500); take(20 * int(sys.argv[1]))"
    found, text = measure(job, "--largest", "1:256", words=["{}"])
    assert found["largest"] == 77 and text.count("trying") <= 5
    found, text = measure(job, "--largest", "90:99", words=["{}"], status=1)
    assert found["largest"] is None and "not even 90 fits" in text


@pytest.mark.parametrize(
    ("share", "best"),
    [
        (lambda value: 0.1 + value * value / 20_000, 134),
        (lambda value: value / 1000, 256),
        (lambda value: 0.5 if value < 41 else None, 40),
    ],
)
def test_the_search_copes_with_other_curves(share, best):
    assert largest.search(1, 256, lambda value, _: share(value)) == best


def test_bad_input_to_measure_names_its_cause():
    for words, cause in [
        (["--largest", "9:1", "x", "{}"], "no range"),
        (["--largest", "1:9", "true"], "put {} where"),
        (["--steps", "0", "true"], "above zero"),
        (["train.py"], "try: snug measure python train.py"),
        ([], "give a command"),
    ]:
        done = subprocess.run(["snug", "measure", *words], capture_output=True, text=True)
        assert done.returncode == 2 and cause in done.stderr


def report(*words):
    return subprocess.run(
        ["snug", "report", *words], capture_output=True, text=True, check=True
    ).stdout


def test_format_2_opens_with_its_lines_and_verdict(root, tmp_path):
    samples = [root / f"tests/tools/data/format-{number}.snug.xz" for number in (1, 2)]
    found = json.loads(report(*samples, "--json", "--html", tmp_path / "page.html"))
    assert len(found["files"]) == 2 and found["lines"][0]["stack"][0] == "train.py:12 in train"
    assert found["verdict"].startswith("steady growth") and found["needs_bytes"] is None
    page = (tmp_path / "page.html").read_text()
    assert "out of memory, asking for" in page and "the card: 4.00 GiB" in page


def test_a_snapshots_stacks_stay_text_and_its_highest_peak_is_taken(tmp_path):
    frames = [
        {"filename": "/usr/lib/python3/site-packages/torch/x.py", "line": 1, "name": "f"},
        {"filename": "<b>&\x1b.py", "line": 7, "name": "<script>"},
    ]
    entry = {"action": "alloc", "addr": 512, "size": 2 * GIB, "stream": 0, "frames": frames}
    busy = [{**entry, "addr": 512 * n, "size": MIB} for n in range(1, 9)]
    cut = [{**entry, "action": "free_requested", "addr": 1024, "size": MIB}, entry]
    (tmp_path / "a").write_bytes(pickle.dumps({"segments": [], "device_traces": [busy, cut]}))
    text = report(tmp_path / "a", "--html")
    assert "GPU 1" in text and "2.00 GiB  <b>&?.py:7 in <script>" in text and "was cut" in text
    assert not re.search("<script|<b>", (tmp_path / "a.html").read_text())


def test_a_cards_name_is_not_its_size(tmp_path):
    (tmp_path / "a").write_text(f"a 1 {15 * GIB} 0\n")
    assert "Smallest card  20 GiB" in report(tmp_path / "a")
