"""Minimizing on the real engine."""

import pytest

from reprofarm.studies.minimize.study import minimize

pytestmark = pytest.mark.docker


@pytest.mark.slow
def test_two_packages_that_must_change_together_are_named(workspace, index):
    for version in ("1.0", "2.0"):
        index.add("front", version, requires=[f"core=={version}"])
        index.add("core", version)
        index.add("tool", version)
    workspace.scenario("import front\nif front.VERSION == '2.0': raise ValueError", pins=["front==2.0", "tool==2.0"])
    good = workspace.write("works.txt", "Package Version\n------- -------\nfront   1.0\ncore    1.0\ntool    1.0\n")
    output = workspace.cli("minimize", workspace.name, "--good", good, "--json")
    assert (output.code, output.json["verdict"], output.json["culprits"]) == (
        0,
        "found",
        ["core==2.0", "front==2.0"],
    ), output
    assert output.json["working"] == {"core": "1.0", "front": "1.0"}


@pytest.mark.slow
def test_of_several_differences_only_the_dependency_that_matters_is_named(workspace, index):
    index.add("client", "1.0", "import transport", requires=["transport", "colours"])
    for version in ("1.0", "2.0"):
        index.add("colours", version)
    index.add("transport", "1.0")
    index.add("transport", "2.0", "raise ValueError")
    workspace.scenario("import client", pins=["client==1.0"])
    good = workspace.write("works.txt", "client==1.0\ntransport==1.0\ncolours==1.0\n")
    found = minimize(workspace.farm(), workspace.name, good)
    assert (found.verdict, found.culprits, found.differences) == ("found", ("transport==2.0",), 2), found


@pytest.mark.slow
def test_a_package_that_one_side_lacks_can_be_the_cause(workspace, index):
    for name in ("plugin", "codec", "notebook"):
        index.add(name, "1.0")
    script = "from importlib.util import find_spec\nif find_spec('plugin') and not find_spec('codec'): raise ValueError"
    workspace.scenario(script, pins=["plugin==1.0"])
    with_codec = workspace.write("a.txt", "plugin==1.0\nnotebook==1.0\ncodec==1.0\nprivate-tool==3.1\n")
    found = minimize(workspace.farm(), workspace.name, with_codec)
    assert (found.culprits, found.missing, found.left_out) == ((), ("codec==1.0",), ("private-tool==3.1",)), found
    found = minimize(workspace.farm(), workspace.name, workspace.write("b.txt", "notebook==1.0\n"))
    assert (found.culprits, found.missing) == (("plugin==1.0",), ()), found


def test_a_list_that_does_not_work_here_blames_nothing(workspace, index):
    index.add("lib", "1.0")
    workspace.scenario("raise ValueError")
    found = minimize(workspace.farm(), workspace.name, workspace.write("works.txt", "lib==1.0\n"))
    assert (found.verdict, found.culprits) == ("unproven", ())
    assert "with the working list's packages too" in found.reason
