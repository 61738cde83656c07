"""No module imports itself by way of others, not even through an import inside a function."""

from graphlib import TopologicalSorter

from tests.test_import_direction import IMPORTS


def module_of(name):
    """Returns the farm's module that an imported name is, or is defined in. None for another package's."""
    for candidate in (name, name.rpartition(".")[0]):
        if candidate in IMPORTS:
            return candidate
    return None


def test_there_is_no_import_cycle():
    graph = {module: {module_of(name) for name in names} - {None, module} for module, names in IMPORTS.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(IMPORTS)
