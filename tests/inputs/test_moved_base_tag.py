"""A base image's tag that has moved on the builder's engine makes `matrix --changed` run its cells again."""

import pytest
from msgspec.structs import replace

from reprofarm.studies.matrix.inputs import CellInputs
from reprofarm.studies.matrix.plan import HardwareTarget, MachineId, variants


@pytest.fixture
def move_tag(workspace, engine):
    """Yields a function that points this test's own tag at a new, empty image, and returns the tag."""
    repository = f"reprofarm-test/{workspace.name}"
    images = []

    def move():
        label = f"LABEL build={workspace.salt}-{len(images)}"
        engine.api.import_image_from_data(bytes(1024), repository=repository, tag="nightly", changes=[label])
        images.append(engine.image(f"{repository}:nightly")["Id"])
        return f"{repository}:nightly"

    yield move
    for image in images:
        engine.api.remove_image(image, force=True)


def digest_of_cell(workspace):
    """Returns the digest that a new matrix would compare with the stored cell's. It asks no cluster."""
    farm = workspace.farm()
    (runner,) = farm.runners()
    (variant,) = variants(farm.workspace.scenario(workspace.name), {})
    planned = replace(variant, target=HardwareTarget("CPU", machines=(MachineId("only"),)))
    return CellInputs(farm, {"only": runner}).digest(planned)


@pytest.mark.docker
@pytest.mark.parametrize("runner_engine", ["docker", "slurm"])
def test_a_moved_tag_changes_the_inputs_of_a_cell(workspace, move_tag, runner_engine):
    workspace.pool(runners={"only": {"engine": runner_engine}})
    workspace.scenario("int('x')", image=move_tag())
    before = digest_of_cell(workspace)
    assert digest_of_cell(workspace) == before
    move_tag()
    assert digest_of_cell(workspace) != before
