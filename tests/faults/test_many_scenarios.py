"""The cache behind `list` saves the loading, and never changes an answer."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from reprofarm.files import cache_folder
from reprofarm.scenario import listing
from reprofarm.scenario.listing import list_each, load_each
from reprofarm.views.scenarios import show_list
from tests.temp_workspace import ROOT

SAMPLE = ROOT / "tests/scenario/samples/format-1"


@pytest.fixture
def cached(workspace, tmp_path, monkeypatch):
    """A workspace whose scenarios are all in the cache."""
    monkeypatch.setenv("REPROFARM_CACHE", str(tmp_path / "cache"))
    shutil.copytree(SAMPLE, workspace.root / "scenarios/样本 1")
    workspace.scenario(name="plain", reference={"file": "good.json"}, replies={"file": "out.jsonl"})
    time.sleep(0.1)
    cached = workspace.farm().workspace
    list_each(cached)
    return cached


@pytest.fixture
def loaded(monkeypatch):
    names, load = [], listing.load_with_sources
    monkeypatch.setattr(listing, "load_with_sources", lambda folder: names.append(folder.name) or load(folder))
    return names


def afresh(cached):
    """One scenario alone is never taken from the cache."""
    each = [load_each(cached, [name]) for name in cached.names()]
    return [found for pair in each for found in pair[0]], [problem for pair in each for problem in pair[1]]


def test_a_warm_listing_loads_nothing_and_gives_the_same(cached, loaded):
    warm = load_each(cached, cached.names())
    assert [each.name for each in list_each(cached)[0]] == ["plain", "样本 1"]
    assert loaded == []
    assert warm == afresh(cached)


def rewrite_with_the_same_time(file, old, new):
    before = file.stat()
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "same size and time": lambda root: rewrite_with_the_same_time(root / "plain/scenario.yaml", "A test", "B test"),
    "snapshot": lambda root: rewrite_with_the_same_time(root / "样本 1/packages.txt", "6.0.1", "6.0.2"),
    "patch removed": lambda root: (root / "样本 1/fix.diff").unlink(),
    "reference recorded": lambda root: (root / "plain/good.json").write_text("{}"),
    "second file": lambda root: (root / "plain/scenario.yml").touch(),
    "renamed": lambda root: (root / "plain").rename(root / "other"),
    "linked out": lambda root: (root / "plain").symlink_to((root / "plain").rename(root.parent / "away")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_seen_at_once(cached, change):
    before = load_each(cached, cached.names())
    CHANGES[change](cached.scenarios)
    assert before != load_each(cached, cached.names()) == afresh(cached)


@pytest.mark.parametrize("content", [b"", b'{"loader": 1}', b"\xff\0"])
def test_a_damaged_cache_is_rebuilt(cached, content, loaded):
    (file,) = cache_folder("scenarios").iterdir()
    file.write_bytes(content)
    assert list_each(cached) == list_each(cached)
    assert len(loaded) == 2


def test_a_long_list_is_laid_out_as_a_short_one(cached, capsys):
    rows = list_each(cached)[0]
    show_list(rows, [])
    short = capsys.readouterr().out
    show_list(rows * 100, [])
    assert capsys.readouterr().out.startswith(short)


def test_finding_a_scenario_and_storing_a_result_list_neither_folder(cached, workspace):
    from reprofarm.errors import Blocked
    from reprofarm.studies.trial import store_unstarted_run

    listed, is_watching = [], [True]
    sys.addaudithook(
        lambda event, facts: is_watching and event in ("os.listdir", "os.scandir") and listed.append(facts[0])
    )
    try:
        scenario = cached.scenario("plain")
        result = store_unstarted_run(workspace.farm(), scenario, scenario.setups[0], None, Blocked("for the test"))
        assert workspace.farm().results.find(result.id) == result
    finally:
        is_watching.clear()
    assert listed
    assert not {str(cached.scenarios), str(cached.results)} & set(map(str, listed))


def test_a_scenario_from_the_cache_has_its_secrets_kept_out_of_the_output(cached, workspace):
    workspace.scenario(name="guarded", env={"MY_API_KEY": "of the variable"})
    time.sleep(0.1)
    list_each(cached)
    code = (
        "from reprofarm import Workspace; from reprofarm.scenario.listing import load_each;"
        "from reprofarm.views.terminal import plain;"
        "load_each(Workspace.find(), ['plain', 'guarded']); print(plain('refused of the variable'))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "refused REDACTED\n"
