"""Judges a case's measurements, and writes them as rows of a Markdown table."""

from dataclasses import dataclass, field
from statistics import median

from benchmarks.answers import Figure, pooled, worst_gap
from benchmarks.case import Case, Missing
from benchmarks.measure import Call, Measurement
from benchmarks.runner import Outcome

COLUMNS = ["Case", "Tool", "First, s", "Steady, s", "CPU, s", "Peak GB", "Rate"]
COLUMNS += ["Ratio (one core)", "Target", "Answers"]
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"


@dataclass
class Row:
    """One side of a case. Our own row has the lowest of the peers' ratios, and the worst gap."""

    tool: str
    first: float | None = None
    steady: float | None = None
    first_cpu: float | None = None
    steady_cpu: float | None = None
    peak_gb: float | None = None
    rate: float | None = None
    ratio: float | None = None
    one_core_ratio: float | None = None
    gap: float | None = None
    note: str = ""
    failed: bool = False


@dataclass
class Result:
    case: str
    unit: str
    judged: str
    target: float
    rows: list[Row] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(row.failed for row in self.rows)


def judge(case: Case, outcomes: dict[str, Outcome]) -> Result:
    works = (each.first.answer.work for each in outcomes.values() if isinstance(each, Measurement))
    work = next(works, 1.0)
    rows = [_row(case, tool, outcome, work) for tool, outcome in outcomes.items()]
    (own, ours), *peers = zip(rows, outcomes.values(), strict=True)
    if isinstance(ours, Measurement):
        seconds = _seconds(ours, _judged(case, ours), work)
        if case.expected:
            _check(own, ours, case.expected)
        for row, theirs in peers:
            if isinstance(theirs, Measurement):
                row.ratio = _seconds(theirs, _judged(case, theirs), work) / seconds
                if theirs.one_core:
                    row.one_core_ratio = _seconds(theirs, theirs.one_core, work) / seconds
                    row.ratio = min(row.ratio, row.one_core_ratio)
                _check(row, ours, _figures(theirs))
        own.ratio = min((row.ratio for row in rows if row.ratio), default=None)
        own.one_core_ratio = min((r.one_core_ratio for r in rows if r.one_core_ratio), default=None)
    return Result(case.name, case.unit, case.judged, case.target, rows)


def _judged(case: Case, found: Measurement) -> list[Call]:
    return [found.first] if case.judged == "first" else found.steady


def _seconds(found: Measurement, calls: list[Call], work: float) -> float:
    """For so much work, though a slow peer is given less. Starting up is paid only once."""
    return found.startup + work * median(call.pace for call in calls)


def _figures(found: Measurement) -> dict[str, Figure]:
    return pooled([call.answer for call in [found.first, *found.steady, *found.one_core]])


def _check(row: Row, ours: Measurement, theirs: dict[str, Figure]) -> None:
    row.gap, figure = worst_gap(_figures(ours), theirs)
    row.failed = row.gap > 1
    verdict = f"**DISAGREE** on {figure}" if row.failed else "agree"
    row.note = f"{verdict} ({row.gap:.2g}) {row.note}".strip()


def _row(case: Case, tool: str, found: Outcome, work: float) -> Row:
    if isinstance(found, Missing):
        return Row(tool, note=f"skipped: {found}")
    if not isinstance(found, Measurement):
        cause = str(found).strip().splitlines()[-1].replace("|", "/")[:120]
        return Row(tool, note=f"**FAILED**: {cause}", failed=True)
    first = found.first
    row = Row(tool, found.startup + first.wall, peak_gb=found.peak_gb, note=first.answer.note)
    row.first_cpu = found.startup_cpu + first.cpu
    if found.steady:
        row.steady = median(call.wall for call in found.steady)
        row.steady_cpu = median(call.cpu for call in found.steady)
    settings = filter(None, [_judged(case, found), found.one_core])
    row.rate = work / min(_seconds(found, calls, work) for calls in settings)
    return row


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:#.2g}".rstrip(".")


def markdown(result: Result) -> str:
    lines = []
    for row in result.rows:
        is_ours = row is result.rows[0]
        ratio = f"{_number(row.ratio)}x" if row.ratio else ""
        ratio = f"**{ratio}**" if is_ours and ratio else ratio
        ratio += f" ({_number(row.one_core_ratio)}x)" if row.one_core_ratio else ""
        target = ""
        if is_ours and row.ratio:
            reached = "met" if row.ratio >= result.target else "**missed**"
            target = f"{result.target:g}x{' first' * (result.judged == 'first')}: {reached}"
        has_rate = row.rate and result.unit != "calls"
        cells = [result.case * is_ours, row.tool, _number(row.first), _number(row.steady)]
        cells += [" / ".join(filter(None, map(_number, (row.first_cpu, row.steady_cpu))))]
        cells += [_number(row.peak_gb), f"{_number(row.rate)} {result.unit}/s" if has_rate else ""]
        lines.append(f"| {' | '.join([*cells, ratio, target, row.note])} |")
    return "\n".join(lines)
