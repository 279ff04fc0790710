import gzip
import importlib
from pathlib import Path

import pytest

from dashboard.domain.estimate import JobTimes


@pytest.fixture
def backtest(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("estimate_backtest")


@pytest.fixture
def log(tmp_path):
    def write(*lines, header="; MaxProcs: 10"):
        path = tmp_path / "jobs.swf"
        path.write_text("\n".join([header, *lines]))
        return path

    return write


def line(submit, wait=0, run=10, allocated=5, requested=-1, limit=-1, status=1, number=1):
    known = f"{number} {submit} {wait} {run} {allocated} -1 -1 {requested} {limit} -1 {status} 7"
    return known + " -1" * 6


def job(submitted, started=None, ended=None, size=0.5, limit=None):
    return JobTimes(submitted, started, ended, size, 0, limit, "7")


def test_a_submission_sees_only_what_came_before_its_second(backtest, log):
    path = log(
        line(0, wait=1, run=9),
        line(1, wait=9, run=90, limit=500),
        line(2, wait=98),
        line(3, wait=4, run=-1, allocated=-1, requested=2, status=5),
        line(100, number=5),
        line(100, number=6),
    )
    *_, last = backtest.replay(backtest.read(path))
    seen = [job(0, 1, 10), job(1, 10, limit=500), job(2), job(3, None, 7, size=0.2), job(100)]
    assert last == (job(100), seen, 0.5, [1, 9])


def test_another_future_changes_nothing_that_is_known(backtest, log):
    past = [line(time, wait=time % 7) for time in range(0, 400, 20)]
    logs = [
        backtest.read(log(*past, line(400, run=late), line(401, late), line(410, late, late)))
        for late in (10, 9999)
    ]
    assert list(backtest.replay(logs[0])) == list(backtest.replay(logs[1]))


def test_history_is_cut_but_running_and_waiting_jobs_stay(backtest, log, monkeypatch):
    monkeypatch.setattr(backtest, "HISTORY_SIZE", 2)
    path = log(line(0, run=999), line(1, wait=999), *(line(time) for time in (20, 40, 60, 80)))
    *_, last = backtest.replay(backtest.read(path))
    assert last.others == [job(0, 0), job(1), job(40, 40, 50), job(60, 60, 70)]


def test_limits_can_be_hidden(backtest, log):
    entries = backtest.read(log(line(0, limit=60), line(5, limit=60)))
    *_, last = backtest.replay(entries, limits=False)
    assert (last.job, last.others) == (job(5), [job(0, 0)])


def test_a_job_has_the_size_it_asked_for_and_takes_what_it_got(backtest, log):
    *_, last = backtest.replay(backtest.read(log(line(0, requested=3, allocated=4), line(5))))
    assert (last.others, last.free) == ([job(0, 0, size=0.3)], 0.6)


def test_lines_are_sorted_and_incomplete_ones_counted(backtest, log):
    unknown = [line(-1), line(1, wait=-1), line(1, run=-1), line(1, allocated=-1)]
    read = backtest.read(log(line(9), "", "  ; a note", *unknown, line(1, status=2), line(3)))
    assert ([entry.submitted for entry in read.entries], read.skipped) == ([3, 9], 5)


def test_without_a_header_the_peak_use_is_the_machine(backtest, log):
    assert backtest.read(log(line(0), line(5, allocated=3), line(10), header="")).processors == 8


def test_gzip_a_byte_order_mark_and_crlf_change_nothing(backtest, log, tmp_path):
    path = log(line(0), line(5))
    packed = tmp_path / "jobs.swf.gz"
    packed.write_bytes(gzip.compress(path.read_text().replace("\n", "\r\n").encode("utf-8-sig")))
    assert backtest.read(packed) == backtest.read(path)


def test_the_score_is_coverage_and_mean_loss(backtest):
    # Losses: (0.1 * 20 + 0.5 * 10 + 0.1 * 10) / 3 and (0.9 * 10 + 0.5 * 20 + 0.1 * 40) / 3.
    assert backtest.score([(30, (10, 20, 40)), (0, (10, 20, 40))]) == pytest.approx((0.5, 31 / 6))


def test_the_report_scores_each_half_beside_the_baseline(backtest, log, capsys):
    # Every job waits 30 s, but the last 330 s. Job 15 is the first with 15 waits before it.
    lines = [line(1000 * number, wait=330 if number == 39 else 30) for number in range(40)]
    backtest.main([str(log(*lines))])
    # Each earliest is 0, which costs 0.1 * 30 / 3. The last job costs 300 * 1.5 / 3 more.
    assert capsys.readouterr().out.splitlines() == [
        "40 jobs on 10 processors; 0 lines skipped as incomplete",
        "First half: 5 jobs, coverage 100.0%, loss 1.0 s; "
        "baseline coverage 100.0%, loss 0.0 s; loss ratio undefined",
        "Second half: 20 jobs, coverage 95.0%, loss 8.5 s; "
        "baseline coverage 95.0%, loss 7.5 s; loss ratio 1.133",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no job"),
        ("1 2 3", "line 2: expected 18 numbers"),
        (line("noon"), "line 2: 'noon' is not a number"),
        (line("nan"), "line 2: 'nan' is not a number"),
    ],
)
def test_a_bad_log_is_refused(backtest, log, text, message):
    with pytest.raises(SystemExit, match=message):
        backtest.main([str(log(text))])


@pytest.mark.parametrize(
    "content", [None, b"plain", gzip.compress(b"; Version: 2.2\n", mtime=0)[:-9]]
)
def test_a_missing_or_broken_file_is_refused(backtest, tmp_path, content):
    path = tmp_path / "jobs.swf.gz"
    if content:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match="cannot be read"):
        backtest.main([str(path)])
