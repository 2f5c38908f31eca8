"""Waste and driver time, all from the simulated driver's ledger. They repeat exactly."""

import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tables
from subjects import BFC, EXPANDABLE, JEMALLOC, NATIVE, PLAIN, SNUG, Figures, Subject

PYTORCHS = (EXPANDABLE, NATIVE)
PEERS = (*PYTORCHS, BFC, JEMALLOC)
MIB = 1 << 20
# The cards on which driver time is measured, as multiples of the peak, and the replay's mode.
CARDS = {"1.15x": (1.15, "play"), "1.5x": (1.5, "play"), "emptied": (1.5, "empty")}


def _fit(subject: Subject, trace: Path, mode: str = "fit") -> Figures:
    """A subject that fails even on the roomy card is given that card as its smallest."""
    result = subject.play(trace, mode)
    return {"smallest_capacity": result["capacity"], **result}


def _plays(subject: Subject, trace: Path, fit: Figures, least_card: int) -> Figures:
    """A peer that fails on a card has no time there."""
    plays = {"fit": fit}
    for name, (share, mode) in CARDS.items():
        if mode == "play" or subject in (SNUG, *PYTORCHS):
            plays[name] = subject.play(trace, mode, max(int(share * fit["peak_live"]), least_card))
    return plays


def measure_peers(trace: Path, peers: Sequence[Subject]) -> Figures:
    fits = {peer.name: _fit(peer, trace) for peer in peers}
    least_card = fits[EXPANDABLE.name]["smallest_capacity"]
    return {peer.name: _plays(peer, trace, fits[peer.name], least_card) for peer in peers}


def measure_snug(trace: Path, peers: Figures) -> Figures:
    least_card = peers[EXPANDABLE.name]["fit"]["smallest_capacity"]
    return {SNUG.name: _plays(SNUG, trace, _fit(SNUG, trace, "scan"), least_card)}


def measure(
    traces: dict[str, Path], jobs: int, earlier: Figures, peers: Sequence[Subject]
) -> Figures:
    """By trace, then by subject. The peers' figures are taken from `earlier` where it has them."""

    def one(name: str) -> Figures:
        print(f"measuring {name}", file=sys.stderr)
        trace = traces[name]
        row = {key: each for key, each in earlier.get(name, {}).items() if "snug" not in key}
        if not row:
            row = measure_peers(trace, peers)
            for peer in PYTORCHS:
                row[peer.name]["pool"] = _fit(peer, trace, "pool")
        row = measure_snug(trace, row) | {PLAIN.name: {"fit": _fit(PLAIN, trace)}} | row
        row[SNUG.name]["pool"] = _fit(SNUG, trace, "pool")
        return row

    for peer in peers:
        peer.library()
    with ThreadPoolExecutor(jobs) as pool:
        return dict(zip(traces, pool.map(one, traces), strict=True))


def _waste(play: Figures, key: str = "smallest_capacity") -> float:
    return float(100 * (play[key] / play["peak_live"] - 1))


def _milliseconds(row: Figures, subject: Subject, card: str) -> float:
    play = row[subject.name][card]
    return float(play["driver_us"] / 1e3 if play["completed"] else "inf")


def _over_better_peer(row: Figures, play: str, key: str) -> float:
    """In percent of the peak."""
    ours = row[SNUG.name][play]
    theirs = [row[peer.name][play] for peer in PYTORCHS]
    best = min((each[key] for each in theirs if each["completed"]), default=ours[key])
    return float(100 * (ours[key] - best) / ours["peak_live"])


def losses(row: Figures) -> dict[str, str]:
    """Where snug is behind PyTorch by more than docs/benchmarks.md allows."""
    found = {}
    fit = row[SNUG.name]["fit"]
    best = min(row[peer.name]["fit"]["smallest_capacity"] for peer in PYTORCHS)
    reliable = fit.get("reliable_capacity") or fit["capacity"]
    if reliable > best + max(16 * MIB, best // 400):
        found["fit"] = f"needs {(reliable - best) / MIB:,.0f} MiB ({reliable / best - 1:.2%}) more"
    for card in CARDS:
        ours, theirs = (_milliseconds(row, each, card) for each in (SNUG, EXPANDABLE))
        if ours > 2 * theirs + 50:
            found[card] = f"takes {ours:,.0f} ms against {theirs:,.0f}"
    return found


def summary(by_trace: Figures) -> dict[str, dict[str, float | None]]:
    """By subject: the wastes in percent, and the sums of the times where it completes on all."""

    def wastes(subject: str, play: str, key: str = "smallest_capacity") -> list[float]:
        return [
            _waste(row[subject][play], key) for row in by_trace.values() if play in row[subject]
        ]

    def total(subject: str, card: str) -> float | None:
        plays = [row[subject].get(card, {}) for row in by_trace.values()]
        complete = all(play.get("completed") for play in plays)
        return sum(play["driver_us"] for play in plays) / 1e3 if complete else None

    def mean(values: list[float]) -> float | None:
        return statistics.mean(values) if values else None

    return {
        subject: {
            "Fit waste, %": mean(wastes(subject, "fit")),
            "worst, %": max(wastes(subject, "fit")),
            "In a pool, %": mean(wastes(subject, "pool")),
            "Footprint waste, %": mean(wastes(subject, "fit", "peak_held")),
            **{f"Driver ms, {card}": total(subject, card) for card in CARDS},
        }
        for subject in next(iter(by_trace.values()))
    }


def _beside_reference(figure: Callable[[Figures, Subject], str]) -> Callable[[Figures], str]:
    return lambda row: " / ".join(figure(row, each) for each in (SNUG, EXPANDABLE))


def _times(card: str) -> Callable[[Figures], str]:
    return _beside_reference(lambda row, subject: f"{_milliseconds(row, subject, card):,.0f}")


COLUMNS: dict[str, Callable[[Figures], str]] = {
    "Fit waste, %": _beside_reference(lambda row, each: f"{_waste(row[each.name]['fit']):.2f}"),
    **{f"Driver ms, {card}": _times(card) for card in CARDS},
    "Fit over better, %": lambda row: f"{_over_better_peer(row, 'fit', 'smallest_capacity'):+.2f}",
    "In a pool": lambda row: f"{_over_better_peer(row, 'pool', 'smallest_capacity'):+.2f}",
    "Kept when emptied": lambda row: f"{_over_better_peer(row, 'emptied', 'kept_bytes'):+.2f}",
    "Plain over native": lambda row: (
        f"{_waste(row[PLAIN.name]['fit']) - _waste(row[NATIVE.name]['fit']):+.2f}"
    ),
}


def show(title: str, by_trace: Figures) -> None:
    def cell(label: str, value: float | None) -> str:
        return "" if value is None else f"{value:,.{2 if '%' in label else 0}f}"

    totals = summary(by_trace)
    rows = [[name, *(cell(*item) for item in row.items())] for name, row in totals.items()]
    tables.show([f"{title}, {len(by_trace)} in all", *totals[SNUG.name]], rows)
    rows = [[name, *(column(row) for column in COLUMNS.values())] for name, row in by_trace.items()]
    tables.show([f"{SNUG.name} / {EXPANDABLE.name}", *COLUMNS], rows)
    scans = [row[SNUG.name]["fit"] for row in by_trace.values()]
    scanned, failed = (sum(scan[key] for scan in scans) for key in ("scanned", "inversions"))
    print(f"Of {scanned:,} capacities scanned, {failed} fail although a smaller one fits.")
    for name, row in by_trace.items():
        for measure_lost, loss in losses(row).items():
            print(f"  Loss on {name}, {measure_lost}: {loss}")
    print(flush=True)
