"""Tasks about images, locks and the pool."""

from functools import partial

from reprofarm.cli.command import HOPED_FOR, NO_ANSWER, Answer, command
from reprofarm.cli.run_tasks import open_farm
from reprofarm.errors import BadInput


@command("lock", fresh="Resolve from nothing, even if the lock is up to date.")
def lock(name: str, *, setup: str | None = None, runner: str | None = None, fresh: bool = False) -> Answer:
    """Resolve a setup's packages into SETUP.lock, without installing them.

    Example: lock scenario-001 --setup cpu --fresh
    """
    from reprofarm.admin.preparation import choose_builder
    from reprofarm.environment.locks.resolver import lock_path
    from reprofarm.scenario.choice import setups_named
    from reprofarm.views.terminal import say

    farm = open_farm()
    scenario = farm.workspace.scenario(name)
    chosen, builder = choose_builder(farm, setups_named(scenario, setup), runner)
    locked = builder.lock(scenario, chosen, fresh=fresh, must_write=True)
    packages = {name: each.version for name, each in locked.packages.items()}
    path = lock_path(scenario, chosen)
    content = {"scenario": scenario.name, "setup": chosen.name, "path": path, "packages": packages}
    return Answer(content, partial(say, f"{len(packages)} packages are locked in {path}"))


@command("build")
def build(name: str, *, setup: str | None = None, runner: str | None = None, fix: str | None = None) -> Answer:
    """Build a setup's image, without running it.

    Example: build scenario-001 --fix upgrade
    """
    from reprofarm.admin.preparation import choose_builder
    from reprofarm.scenario.choice import setups_with_fix
    from reprofarm.views.terminal import say

    farm = open_farm()
    scenario = farm.workspace.scenario(name)
    chosen, builder = choose_builder(farm, setups_with_fix(scenario, setup, fix), runner)
    made = builder.build(scenario, chosen, chosen.fixes[fix] if fix else None)
    content = {"scenario": scenario.name, "setup": chosen.name, "image": made.image, "built": made.built}
    told = f"{'Built' if made.built else 'Already built'}: {made.image} for {scenario.name}, setup {chosen.name}"
    return Answer({**content, "base": made.base, "packages": made.packages}, partial(say, told))


@command("runners")
def runners() -> Answer:
    """List the pool's runners and their devices.

    Example: runners --json
    """
    from reprofarm.views.pool import show_runners

    statuses = [runner.status() for runner in open_farm().runners()]
    return Answer({"runners": statuses}, partial(show_runners, statuses))


@command(
    "gc",
    preview="Only say what would be removed.",
    images="The budget for the farm's images in each engine. By default 100g.",
    wheels="The budget for the download cache, and for each runner's wheel cache. By default 30g.",
    results="The budget for the workspace's results. By default 5g.",
    models="The budget for fetched models. By default 2048g.",
    caches="The budget for each engine's kernel caches. By default 50g.",
    runner="Only this runner's engine, besides the results.",
)
def gc(
    *,
    preview: bool = False,
    images: str | None = None,
    wheels: str | None = None,
    results: str | None = None,
    models: str | None = None,
    caches: str | None = None,
    runner: str | None = None,
) -> Answer:
    """Remove the least recently used images, wheels, models, caches and results, down to their budgets.

    Example: gc --images 40g --preview
    """
    from reprofarm.admin import gc as study
    from reprofarm.views.gc import show_gc_result

    given = {"images": images, "wheels": wheels, "results": results, "models": models, "caches": caches}
    budgets = study.Budgets(**{name: _budget(name, size) for name, size in given.items() if size is not None})
    collected = study.gc(open_farm(), budgets, preview=preview, runner=runner)
    return Answer(collected, partial(show_gc_result, collected), NO_ANSWER if collected.problems else HOPED_FOR)


def _budget(flag: str, size: str) -> int:
    from reprofarm.scenario.quantities import parse_size

    try:
        return 0 if size.strip() == "0" else parse_size(size)
    except BadInput as error:
        raise BadInput(f"--{flag}: {error}") from None
