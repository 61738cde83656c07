"""A kernel cache is never offered to a run that could not have filled it."""

import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from reprofarm import Farm, Workspace, repro
from reprofarm.environment.assets.mounts import FetchedAsset
from reprofarm.environment.locks.lock import Lock
from reprofarm.environment.model import Environment
from reprofarm.hardware.devices import Device
from reprofarm.runners.base import Job
from reprofarm.runners.caches import cache_key, device_kinds
from reprofarm.runners.kubernetes.manifest import volumes_for
from reprofarm.runners.process import open_cache_folders
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.pool_engines import KubernetesSettings
from reprofarm.scenario.schema import Bug, Change, Expect, Hardware, Probe, Setup
from tests.temp_workspace import ROOT, log_of

SETUP = Setup("reported", "python-3.11", "serve", Expect(Bug(exit=1)), caches=("/jit",))
JOB = Job("a", SETUP, Environment("sha256:1", "", "python", "3.11.0", {}, Lock()), b"")
CARD = Device("amd", "MI300X", "gfx942", None, "/dev/dri/renderD128", None)


def with_setup(**fields):
    return replace(JOB, setup=replace(SETUP, **fields))


def of_docker(job):
    return cache_key(job, job.environment.image, [])


def of_process(job):
    return open_cache_folders(job, [], {}, job.environment.image)["/jit"]


def of_kubernetes(job):
    _, mounts = volumes_for(job, None, RunnerConfig("k", "kubernetes"), KubernetesSettings(cache_claim="caches"))
    return mounts[-1]["subPath"]


@pytest.mark.parametrize("key_of", [of_docker, of_process, of_kubernetes])
def test_each_input_has_a_cache_of_its_own_and_what_only_judges_has_none(key_of):
    others = [
        with_setup(launch="serve --eager"),
        with_setup(env={"A": "1"}),
        with_setup(probes=(Probe(chat="Hello"),)),
        with_setup(assets={"/model": "pool:other"}),
        replace(JOB, models={"hf:a/b": FetchedAsset("/models", "0" * 40)}),
        replace(JOB, models={"hf:a/b": FetchedAsset("/models", "1" * 40)}),
        replace(JOB, environment=replace(JOB.environment, image="sha256:2")),
        replace(JOB, origin="another workspace"),
    ]
    assert len({key_of(job) for job in (JOB, *others)}) == len(others) + 1
    same = with_setup(expect=Expect(Bug(exit=2)), timeout=5, fixes={"new": Change()}, hardware=Hardware())
    assert key_of(same) == key_of(JOB)


def test_cards_of_one_kind_share_a_cache_under_one_driver():
    kinds = device_kinds([CARD], {"amd": "6.3"})
    assert device_kinds([replace(CARD, render="/dev/dri/renderD129")], {"amd": "6.3", "nvidia": "550"}) == kinds
    assert device_kinds([CARD], {"amd": "6.4"}) != kinds
    assert device_kinds([CARD, CARD], {"amd": "6.3"}) != kinds
    assert device_kinds([replace(CARD, model="MI308X")], {"amd": "6.3"}) != kinds


@pytest.mark.docker
def test_a_repeat_is_warm_but_not_after_an_edit_a_new_asset_or_in_another_workspace(workspace, tmp_path):
    weights = workspace.write("model/weights", "1")
    workspace.pool(runners={"local": {"assets": {"model": str(weights.parent)}}})
    workspace.scenario(launch="touch /jit/kernel", caches=["/jit"], assets={"/model": "pool:model"})
    assert [workspace.repro().caches, workspace.repro().caches] == ["cold", "warm"]

    copy = shutil.copytree(workspace.root, tmp_path / "copy")
    assert repro(Farm(Workspace(copy)), workspace.name).caches == "cold"
    weights.write_text("22")
    assert workspace.repro().caches == "cold"
    workspace.write(f"scenarios/{workspace.name}/kernel.hip", "")
    assert workspace.repro().caches == "cold"


@pytest.mark.docker
@pytest.mark.slow
def test_what_a_shell_leaves_in_a_cache_reaches_no_run(workspace):
    workspace.scenario(launch="ls /jit", caches=["/jit"])
    command = [sys.executable, ROOT / "tasks.py", "shell", workspace.name]
    shells = [
        subprocess.run(command, input="ls /jit; touch /jit/by-hand\n", capture_output=True, text=True, check=True)
        for _ in range(2)
    ]
    assert ["by-hand" in shell.stdout for shell in shells] == [False, True]
    assert log_of(workspace.repro()) == ""
