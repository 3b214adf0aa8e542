import csv
import json
import shlex
import shutil
from dataclasses import replace
from functools import reduce
from html.parser import HTMLParser
from operator import getitem
from pathlib import Path

import pytest

from laidline_sims.corpus import JOURNAL, audio_files
from laidline_sims.matrix.compare import compare
from laidline_sims.matrix.plan import plan_matrix
from laidline_sims.matrix.results import Results
from laidline_sims.matrix.run import run_matrix
from laidline_sims.matrix.spec import SHIPPED, load_spec
from laidline_sims.report.files import write_reports
from laidline_sims.workers import Workers
from laidline_stream.audiofile import write_audio
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.ripple.carrier import SHIPPED_WEIGHTS
from laidline_stream.cli.main import main
from support import json_lines, speech

RELEASED = Path(__file__).with_name("results-v1.json")
HOSTILE = "=HYPERLINK(1) <script>alert(1)</script> [bold]$x^$ | 日本"
SPEC = f"""
trials = 3
seconds = 5

[[path]]
name = "{HOSTILE}"
path = "g711u > loss:5"
goals = ["payload 90% by 5 s", "presence 90% by 0.1 s"]

[[path]]
name = "Noise {{snr}}"
path = "white:{{snr}} > g711u"
sweep = {{ snr = [60, -20] }}

[[path]]
name = "Fast"
path = "tempo:-20"
"""


def write_speech(file, seconds=7, index=0):
    file.parent.mkdir(exist_ok=True)
    write_audio(file, [speech(22050, seconds, index)[None]], 22050, 1)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A corpus, a spec, and in `out` a finished run."""
    home = tmp_path_factory.mktemp("matrix")
    write_speech(home / "corpus/@a <b>.wav")
    write_speech(home / "corpus/b.FLAC", index=2)
    write_speech(home / "corpus/short.wav", seconds=1)
    (home / "corpus/<i>broken.wav").write_text("not audio")
    (home / "spec.toml").write_text(SPEC, "utf-8")
    assert matrix(home / "spec.toml", "--corpus", home / "corpus", "--out", home / "out") == 0
    return home


def matrix(*args):
    return main(["matrix", "--workers", "1", *map(str, args)])


def plan_of(home, **changes):
    return plan_matrix(replace(load_spec(home / "spec.toml"), **changes), home / "corpus", home)


def rows(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_a_run_tells_what_reads_and_why_the_rest_fails(home):
    [table] = Results.load(home / "out").tables
    clean, quiet, loud, _ = table.cells
    assert [cell.read.percent for cell in (clean, quiet, loud)] == [100, 100, 0]
    assert [cell.oracle_rate.percent for cell in (clean, quiet, loud)] == [100, 100, 0]
    assert clean.median("presence") <= clean.median("payload") < 5
    assert (table.wrong, table.wrong_key) == (0, 0)
    assert [str(goal) for goal in clean.missed] == ["presence 90% by 0.1 s"]
    assert table.sweeps[0].breaking_point.startswith(
        "holds to snr = 60, breaks at snr = -20: 0 of 3 (0 %) read; 3 mark destroyed"
    )
    assert len({trial["start"] for trial in table.trials}) == 3
    assert all(15 < snr < 40 for snr in table.quality["snr_db"])
    assert min(table.quality["stoi"]) > 0.95


def test_the_oracle_keeps_its_place_where_time_is_warped(home):
    [table] = Results.load(home / "out").tables
    assert table.cells[3].oracle_rate.percent == 100


def test_unusable_clips_are_listed_and_skipped(home):
    skipped = {entry.name: entry.reason for entry in Results.load(home / "out").skipped}
    assert list(skipped) == ["<i>broken.wav", "short.wav"]
    assert "not an audio file" in skipped["<i>broken.wav"]


def test_names_stay_text(home):
    assert rows(home / "out/results.csv")[0]["name"] == f"'{HOSTILE}"
    assert {row["clip"] for row in rows(home / "out/trials.csv")} == {"'@a <b>.wav", "b.FLAC"}
    assert r"\<script\>" in (home / "out/results.md").read_text("utf-8")

    tags, sources, words = set(), [], []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            sources.extend(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            words.append(data)

    Page().feed((home / "out/report.html").read_text("utf-8"))
    assert not tags & {"script", "i", "link"}
    assert HOSTILE in words
    assert any("<i>broken.wav" in text for text in words)
    assert sources and all(source.startswith("data:") for source in sources)


def test_a_replayed_trial_gives_the_recorded_events(home, capsys, monkeypatch):
    monkeypatch.chdir(home)
    assert matrix("--out", "out", "--replay", HOSTILE, "--trial", 1) == 0
    command, outcome = capsys.readouterr()
    monkeypatch.chdir(home / "corpus")
    assert main([*shlex.split(command)[1:], "--json"]) == 0
    events = {event["event"]: event for event in json_lines(capsys.readouterr().out)}
    recorded = rows(home / "out/trials.csv")[1]
    assert events["payload"]["id"] == int(recorded["id"])
    assert events["payload"]["t"] == float(recorded["payload_s"])
    assert events["presence"]["t"] == float(recorded["presence_s"])
    assert f"payload at {events['payload']['t']:g} s" in outcome


def test_a_replay_is_the_same_audio_or_a_refusal(home, tmp_path, capsys):
    write_speech(tmp_path / "hum.wav", seconds=1)
    (spec := tmp_path / "spec.toml").write_text(
        "trials = 1\nseconds = 2\nquality = false\n"
        '[[path]]\nname = "Hum"\npath = "noise:-20,hum.wav"\ngoals = "payload 50% by 2 s"'
    )
    where = "--corpus", home / "corpus", "--out", tmp_path / "out"
    assert matrix(spec, *where, "--strict", "--weights", SHIPPED_WEIGHTS) == 1

    def replayed():
        capsys.readouterr()
        status = matrix("--out", tmp_path / "out", "--replay", "Hum")
        [file] = (tmp_path / "out/replay").glob("*.wav")
        return status, file.read_bytes(), *capsys.readouterr()

    def interrupt(done, total):
        raise KeyboardInterrupt

    first = status, _, command, outcome = replayed()
    assert status == 0
    assert shlex.split(command)[-4:] == ["--carrier", "ripple", "--weights", str(SHIPPED_WEIGHTS)]
    assert "no payload" in outcome

    rerun = plan_matrix(load_spec(spec, seed=1), home / "corpus", tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run_matrix(rerun, tmp_path / "out", progress=interrupt)
    assert replayed() == first

    write_speech(tmp_path / "hum.wav", seconds=1, index=2)
    status, _, command, outcome = replayed()
    assert (status, command) == (2, "")
    assert "no longer gives the audio" in outcome


def test_a_run_cut_off_in_mid_line_resumes(home, tmp_path):
    journal = (home / "out" / JOURNAL).read_bytes()
    (tmp_path / JOURNAL).write_bytes(journal[:-50])
    for expected in ([2, 3], [3]):
        seen = []
        results = run_matrix(plan_of(home), tmp_path, progress=lambda n, _: seen.append(n))  # noqa: B023
        assert seen == expected
        assert results == Results.load(home / "out")


def test_a_changed_run_reuses_nothing_and_loses_nothing(home, tmp_path):
    shutil.copy(home / "out" / JOURNAL, tmp_path)
    seen = []
    for plan in (plan_of(home, trials=1, seed=1, quality=False), plan_of(home)):
        run_matrix(plan, tmp_path, progress=lambda done, _: seen.append(done))
    assert seen == [0, 1, 3]


def test_a_worker_process_finishes_a_run_with_identical_results(home, tmp_path):
    (tmp_path / JOURNAL).write_bytes((home / "out" / JOURNAL).read_bytes()[:-50])
    assert run_matrix(plan_of(home), tmp_path, Workers(2)) == Results.load(home / "out")


def test_a_dask_cluster_gives_identical_results(home, tmp_path):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster:
        where = ["--corpus", home / "corpus", "--out", tmp_path]
        command = ["matrix", home / "spec.toml", *where, "--scheduler", cluster.scheduler_address]
        assert main(list(map(str, command))) == 0
        assert cluster.scheduler.n_tasks >= 3
    for name in ("results.json", "trials.csv", "junit.xml"):
        assert (tmp_path / name).read_bytes() == (home / "out" / name).read_bytes()


def test_one_path_alone_gives_the_trials_that_it_gives_among_the_rest(home, tmp_path, capsys):
    run = home / "spec.toml", "--corpus", home / "corpus", "--out", tmp_path
    assert matrix(*run, "--only", "Fats") == 2
    assert "did you mean 'Fast'?" in capsys.readouterr().err
    assert matrix(*run, "--only", "Fast") == 0
    assert Results.load(tmp_path).tables[0].cells == Results.load(home / "out").tables[0].cells[3:]


def test_compare_exits_1_only_on_a_regression(home, tmp_path, capsys):
    assert main(["compare", str(home / "out"), str(home / "out/results.json")]) == 0
    stored = json.loads((home / "out/results.json").read_text())
    stored["tables"][0]["cells"][1]["wrong"][0] = 1
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert main(["compare", str(home / "out"), str(tmp_path)]) == 1
    assert "WORSE   Noise 60 (ripple, 5 s): wrong payloads 0 -> 1" in capsys.readouterr().out
    assert main(["compare", str(home / "out"), str(home / "spec.toml")]) == 2


def test_results_of_version_1_still_load_and_compare(home, tmp_path, capsys):
    [table] = (results := Results.load(RELEASED)).tables
    assert (table.carrier, table.cells[0].read.percent) == ("ripple", 100)
    assert main(["compare", str(RELEASED), str(RELEASED)]) == 0
    write_reports(results, tmp_path)
    assert Results.load(tmp_path) == results

    stored = json.loads((home / "out/results.json").read_text())
    stored["tables"][0]["cells"][2]["row"]["name"] = "white:60"
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert main(["compare", str(RELEASED), str(tmp_path)]) == 1
    assert "the path was `white:60` and is now `white:-20 > g711u`" in capsys.readouterr().out


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            if key != "summary":
                yield from places_in(value[key], (*path, key))


@pytest.mark.parametrize("damage", [None, "x", [], {}, float("nan")], ids=repr)
def test_damage_anywhere_in_results_is_refused_or_harmless(damage, tmp_path):
    refused = 0
    for *path, last in list(places_in(json.loads(RELEASED.read_text())))[1:]:
        stored = json.loads(RELEASED.read_text())
        reduce(getitem, path, stored)[last] = damage
        (tmp_path / "results.json").write_text(json.dumps(stored))
        try:
            compare(Results.load(RELEASED), Results.load(tmp_path))
        except LaidlineError:
            refused += 1
    assert refused > 40


def test_the_test_part_is_the_default_and_rooms_are_not_speech(tmp_path):
    names = {"speech/a.wav": "train", "speech/b.wav": "test", "rir/c.wav": "test"}
    for name in names:
        write_speech(tmp_path / name, seconds=1)
    lines = ["file\tpart", *map("\t".join, names.items())]
    (tmp_path / "split.tsv").write_text("\n".join(lines))
    spec = replace(load_spec(SHIPPED["quick"]), seconds=(1.0,))

    def clips(part):
        return sorted(clip.name for clip in plan_matrix(replace(spec, part=part), tmp_path).clips)

    assert clips(None) == ["speech/b.wav"]
    assert clips("all") == ["speech/a.wav", "speech/b.wav"]
    with pytest.raises(LaidlineError, match="no part 'tset'; it has test, train"):
        clips("tset")

    write_speech(tmp_path / "unlisted/d.wav", seconds=1)
    assert [plan_matrix(spec, tmp_path / f).spec.part for f in ("speech", "unlisted")] == [
        "test",
        "all",
    ]


def test_a_corpus_follows_links_but_not_into_results(tmp_path):
    for name in ("corpus/a.wav", "corpus/._a.wav", "corpus/out/replay.wav", "other/b.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    corpus = tmp_path / "corpus"
    (corpus / "out" / JOURNAL).touch()
    (corpus / "link").symlink_to(tmp_path / "other")
    (corpus / "loop").symlink_to(corpus)
    assert audio_files(corpus) == [corpus / "a.wav", corpus / "link/b.wav"]


def test_the_full_matrix_lists_the_paths_it_has_no_recordings_for():
    plan = plan_matrix(load_spec(SHIPPED["full"]))
    wanting_audio = [entry.name for entry in plan.not_run if "{corpus}" in entry.reason]
    assert wanting_audio == [
        "Call-centre noise 10 dB",
        "Measured rooms",
        "Measured rooms, RNNoise, then Opus 24",
    ]
    assert all(entry.goals for entry in plan.not_run if entry.name in wanting_audio)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_specs_load(name):
    assert load_spec(SHIPPED[name]).rows


def test_files_in_a_spec_are_found_beside_it(tmp_path):
    write_speech(tmp_path / "hum.wav", seconds=1)
    text = '\ufeff[[path]]\r\npath = "noise:10,hum.wav"\r\n'
    (tmp_path / "spec.toml").write_bytes(text.encode())
    plan = plan_matrix(load_spec(tmp_path / "spec.toml"), spec_folder=tmp_path)
    assert plan.setups[0].paths == ("noise:10,hum.wav",)


def test_sweeps_multiply_and_make_a_curve_for_the_last_parameter(tmp_path):
    (tmp_path / "s.toml").write_text(
        '[[path]]\nname = "{c}"\npath = "{c} > loss:{p}"\nsweep = {c = ["gsm", "g722"], p = [1, 5]}'
    )
    found = [(row.name, row.path, row.sweep) for row in load_spec(tmp_path / "s.toml").rows]
    assert len(found) == 4
    assert found[3] == ("g722, p 5", "g722 > loss:5", "g722, p 1 to 5")


PATH = '[[path]]\npath = "g711u"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails = 5\n" + PATH, "unknown key 'trails' (did you mean 'trials'?); choose from"),
        (PATH + "trials = 5", "[[path]] 1: trials belongs at the top"),
        (PATH + PATH + "nmae = 'x'", "[[path]] 2: unknown key 'nmae'"),
        (PATH + PATH, "2 paths are named 'g711u'"),
        ("trials = true\n" + PATH, "trials: expected a whole number, got True"),
        ("trials = 0\n" + PATH, "trials is from 1 to"),
        ("seconds = nan\n" + PATH, "seconds: expected 0.1 to 600"),
        ("seconds = 60\n" + PATH, "no readable speech lasts 60 s"),
        ("carriers = ['riple']\n" + PATH, "unknown carrier 'riple'"),
        (PATH + "goals = 'fast'", "expected a goal such as"),
        (
            f"seconds = 5\n{PATH}goals = [\n# 'payload 90% by 8 s'\n'payload 90% by 8 s']",
            'line 6: the goal "payload 90% by 8 s" cannot be judged: the clips end at 5 s',
        ),
        ("carriers = 'audioseal'\n" + PATH + "goals = 'never copied'", "line 4: the goal"),
        (PATH + "goals = 'payload 90% by 8 s of speech'", "only a path with `turns`"),
        (PATH + "turns = {}\ngoals = 'payload 90% by 8 s'", "timed in speech"),
        (PATH + "turns = {count = 5}\ngoals = 'payload 9% by 8 s of speech'", "hold 5 s"),
        (PATH + "turns = {count = 0}", "count is 1 or more"),
        ("strength = [1, 0.1]\n" + PATH, "strength is a number from 0.3 to 1"),
        (PATH + "sweep = {strength = [1]}", "at the top of the file"),
        ('[[path]]\npath = "takeover:9.5"', "needs audio of over 10.5 s"),
        ('[[path]]\npath = "copy"\nturns = {}', "only `replay`"),
        (PATH + "sweep = {x = [1]}", "the path has no {x}"),
        ('[[path]]\npath = "white:{snr}"', "unknown placeholder 'snr'"),
        ('[[path]]\npath = "amr-nb:{k}"\nsweep = {k = [12.2, 13]}', "no rate of 13 kbit/s"),
        ('skip_missing = true\n[[path]]\npath = "g711"', "path 'g711': step 1 ('g711'): unknown"),
        ('[[path]]\npath = "room:absent"', "absent: no such file"),
        ("[[path]\n", "not TOML"),
        ("[[path]]\npath = \u201cgsm\u201d", "column 8); retype the left double quotation mark"),
        ("trials =\xa05\n" + PATH, "retype the no-break space"),
        ('[[path]]\npath = "room:C:\\my.wav"', "write a file's folders with /"),
        (PATH + "goals = 'Payload 90 % by 12 seconds'", '"payload 90% by 12 s" cannot be judged'),
        ("", "no paths"),
    ],
)
def test_a_bad_spec_is_refused_before_any_work(text, message, tmp_path, capsys):
    (tmp_path / "spec.toml").write_text(text, "utf-8")
    assert matrix(tmp_path / "spec.toml", "--out", tmp_path / "out") == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
