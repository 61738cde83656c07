"""An image that is built on another must equal one that is built from nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from reprofarm.environment.images import container_session
from reprofarm.environment.images.metadata import DEPTH, PARENT
from reprofarm.environment.images.parents import MAX_DEPTH, ParentImage, cheapest_first
from tests.environment.building import BuildHelper, files_of

docker = pytest.mark.docker


@pytest.fixture
def builds(workspace, index, engine):
    builds = BuildHelper(workspace, engine)
    yield builds
    builds.clear()


def from_nothing(builds, environment, *pins):
    """Returns the files of `environment`, and those of the same pins once no image is left to build on."""
    files = files_of(builds.engine, environment.image)
    builds.clear()
    again = builds.build(*pins)
    assert builds.label(again, DEPTH) == "1"
    assert again.packages == environment.packages
    return files, files_of(builds.engine, again.image)


@docker
@pytest.mark.parametrize("saved_by", ["load", "commit"])
@pytest.mark.slow
def test_an_image_built_on_another_equals_one_built_from_nothing(builds, index, monkeypatch, saved_by):
    if saved_by == "commit":
        monkeypatch.setattr(container_session, "load_layer", lambda *_: None)
    same = {"app/same.py": "x = 1"}
    command = {"app-2.0.dist-info/entry_points.txt": "[console_scripts]\napp = app:main", "app-2.0.data/data/man/a": ""}
    old = {"app/old/deep/a.py": "", "app/hollow/": "", "app/broken.py": "x = 1", "single.py": "", **same}
    index.add("app", "1.0", requires=["extra", "zed"], files=old)
    index.add("app", "2.0", files={"app/new.py": "", "app/empty/": "", "app/broken.py": "print 1", **same, **command})
    data = {f"extra-1.0.data/{path}": "#!python\n" for path in ("scripts/extra", "data/share/man/man1/extra.1")}
    index.add("extra", "1.0", files={"space/extra.py": "", "space/__init__.py": "", **data})
    index.add("kept", "1.0", files={"space/kept.py": "", "space/__init__.py": "", "contested.py": "by = 'kept'"})
    index.add("zed", "1.0", files={"contested.py": "by = 'zed'"})
    index.add("large", "1.0")
    first = builds.build("app==1.0", "kept", "large")
    index.requests.clear()
    second = builds.build("app==2.0", "kept", "large")
    assert builds.label(second, PARENT) == first.image
    assert not [path for path in index.requests if "/files/" in path and "app-2.0" not in path]
    assert not {"extra", "zed"} & second.packages.keys()
    changed, whole = from_nothing(builds, second, "app==2.0", "kept", "large")
    assert changed == whole
    assert {"same.cpython-311.pyc", "kept.cpython-311.pyc", "empty"} <= {path.rpartition("/")[2] for path in whole}


@docker
@pytest.mark.parametrize(("name", "files"), [("setuptools", {}), ("overwriter", {"pip/__main__.py": "pass"})])
@pytest.mark.slow
def test_what_a_removed_package_had_replaced_in_the_base_comes_back(builds, index, name, files):
    index.add(name, "99", files=files)
    index.add("one", "1.0")
    index.add("two", "1.0")
    builds.build(f"{name}==99", "one", "two")
    without = builds.build("one", "two")
    base = files_of(builds.engine, builds.build().image)
    assert base.items() <= files_of(builds.engine, without.image).items()


@docker
@pytest.mark.slow
def test_replacing_the_bases_package_and_turning_a_folder_into_a_file(builds, index):
    index.add("setuptools", "99")
    index.add("app", "1.0", files={"app/data/a.txt": ""})
    index.add("app", "2.0", files={"app/data": "now a file"})
    index.add("one", "1.0")
    first = builds.build("app==1.0", "one")
    replaced = builds.build("app==1.0", "one", "setuptools==99")
    assert builds.label(replaced, PARENT) == first.image
    assert not [path for path in files_of(builds.engine, replaced.image) if "-packages/pkg_resources" in path]
    files = files_of(builds.engine, builds.build("app==2.0", "one").image)
    assert [path.rpartition("/app/")[2] for path in files if "/app/data" in path] == ["data"]


@docker
@pytest.mark.slow
def test_a_search_builds_from_nothing_once_and_discards_its_steps(builds, index):
    index.add("lib", "1.0")
    for version in "123":
        index.add("app", version, requires=["lib"])
    builds.lock("app==1")
    with ThreadPoolExecutor() as pool:
        steps = list(pool.map(builds.build, ["app==2", "app==3", "app==3"]))
    assert sorted(builds.label(step, DEPTH) for step in steps if step.built) == ["1", "2"]
    lower, upper = sorted(steps[:2], key=lambda step: builds.label(step, DEPTH))
    builds.builder.discard(lower)
    assert builds.engine.image(lower.image)
    builds.builder.discard(upper)
    assert builds.engine.image(steps[2].image)
    builds.builder.discard(steps[2])
    assert not any(builds.engine.image(step.image) for step in steps)


@docker
@pytest.mark.slow
def test_a_change_asks_the_index_only_about_what_it_moves(builds, index):
    for version in "12":
        index.add("lib", version)
        index.add("app", version, requires=["lib<2", "other[more]"])
    index.add("app", "3", requires=["lib>=2", "other"])
    index.add("other", "1", requires=["more; extra == 'more'"])
    index.add("more", "1")
    builds.lock("app==1")
    builds.build("app==1")
    index.requests.clear()
    assert builds.build("app==2").lock.packages.keys() == {"app", "lib", "other", "more"}
    assert not any(map(index.was_asked_for, ["lib", "other", "more"]))
    forced = builds.build("app==3").packages
    assert (forced["lib"], "more" in forced) == ("2", False)


def test_the_chosen_parent_is_shallow_enough_and_not_mostly_something_else():
    wanted = {"app": ("2", 10**6), "torch": ("1", 10**9)}
    near = {**wanted, "app": ("1", 10**6)}
    shallow, deeper = ParentImage("shallow", near, 1), ParentImage("deeper", near, 2)
    too_deep = ParentImage("too deep", {**wanted, "six": ("1", 0)}, MAX_DEPTH)
    bloated = ParentImage("bloated", {"app": wanted["app"], "jax": ("1", 10**9)}, 1)
    assert cheapest_first([too_deep, deeper, bloated, shallow], wanted, ()) == [shallow, deeper, ParentImage()]
