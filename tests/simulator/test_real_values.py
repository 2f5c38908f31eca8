"""Small models train with real losses on the simulator, and an allocator's bug changes them."""

import re
import signal
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.simulated

MIB = 1 << 20
# One thread keeps the order of the CPU's sums fixed. A stream may lag by several steps.
REAL_VALUES = {"SIMGPU_VALUES": "1", "SIMGPU_LAG": "2000", "OMP_NUM_THREADS": "1"}

OVERLAPPING_BLOCKS = """
static size_t too_short(size_t size) { return size > 4096 && size < 65536 ? size - 1024 : size; }
int snug_account_alloc(int account, void **ptr, size_t size, int device, void *stream) {
    return REAL(snug_account_alloc)(account, ptr, too_short(size), device, stream); }
void *snug_account_alloc_cached(void) { return NULL; }"""
EARLY_REUSE = "int snug_record_stream(void) { return 0; }"


class Training(NamedTuple):
    answers: str
    peak: int
    unmaps: int
    messages: str


@pytest.fixture
def train(scenario):
    """Trains two models, plainly and with a prefetching stream."""

    def run(route, **variables):
        done = scenario("answers.on_the_simulator", route, **REAL_VALUES, **variables)
        peak, unmaps = re.search(r"peak (\d+) unmaps (\d+)", done.stderr).groups()
        return Training(done.stdout, int(peak), int(unmaps), done.stderr)

    return run


@pytest.fixture(scope="module")
def remembered():
    return {}


@pytest.fixture
def pytorchs_own(train, remembered):
    if "native" not in remembered:
        remembered["native"] = train("native")
    return remembered["native"]


def test_losses_are_real_and_fall(pytorchs_own):
    trainings = re.split(r"weights \w+\n", pytorchs_own.answers)[:-1]
    assert len(trainings) == 4
    for training in trainings:
        losses = [float.fromhex(each) for each in training.split()]
        assert 0 < losses[-1] < losses[0] and len(set(losses)) == len(losses), losses


def test_the_same_answers_with_room_to_spare(train, pytorchs_own):
    assert train("run").answers == pytorchs_own.answers


def test_the_same_answers_near_the_cap(train, pytorchs_own):
    cap = pytorchs_own.peak // MIB + 8
    ours = train("run", SNUG_LIMIT=f"{cap}MiB", SIMGPU_LAG_SEED="1")
    assert ours.answers == pytorchs_own.answers and ours.unmaps > 0


def test_the_same_answers_in_overflow(train, pytorchs_own):
    cap = pytorchs_own.peak // MIB // 2
    ours = train("run", SNUG_LIMIT=f"{cap}MiB", SNUG_OVERFLOW="1GiB", SIMGPU_LAG_SEED="2")
    assert ours.answers == pytorchs_own.answers and "overflow to host memory" in ours.messages


def test_overlapping_blocks_give_other_losses(scenario, planted, pytorchs_own):
    bug = planted(OVERLAPPING_BLOCKS)
    done = scenario("answers.plain", "run", status=None, LD_PRELOAD=bug, **REAL_VALUES)
    assert "weights" in done.stdout, done.stderr
    assert not pytorchs_own.answers.startswith(done.stdout)


def test_a_block_reused_too_early_is_a_race(scenario, planted):
    bug = planted(EARLY_REUSE)
    done = scenario(
        "answers.prefetching", "run", status=-signal.SIGABRT, LD_PRELOAD=bug, **REAL_VALUES
    )
    assert "races with another stream's" in done.stderr


def test_operators_behave_as_on_a_card(scenario):
    scenario("operators.everything", "run", **REAL_VALUES)


def test_operators_of_the_newest_pytorch(scenario, newest_python):
    scenario("operators.everything", "native", python=newest_python, **REAL_VALUES)
