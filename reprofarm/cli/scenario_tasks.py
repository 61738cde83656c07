"""Tasks that only read scenarios."""

from functools import partial

from reprofarm.cli.command import BAD_INPUT, Answer, command


@command("list", tag="Only scenarios with this tag.")
def list_scenarios(*, tag: str | None = None) -> Answer:
    """List the workspace's scenarios.

    Example: list --tag vllm
    """
    from reprofarm.scenario.listing import list_each
    from reprofarm.scenario.workspace import Workspace
    from reprofarm.views.scenarios import show_list

    scenarios, problems = list_each(Workspace.find())
    rows = [scenario for scenario in scenarios if tag is None or tag in scenario.tags]
    return Answer({"scenarios": rows, "problems": problems}, partial(show_list, rows, problems))


@command("show")
def show(name: str) -> Answer:
    """Show a scenario as the farm understands it.

    Example: show scenario-001
    """
    from reprofarm.scenario.workspace import Workspace
    from reprofarm.views.scenarios import show_scenario

    scenario = Workspace.find().scenario(name)
    return Answer(scenario, partial(show_scenario, scenario))


@command("check", name="A folder of scenarios/. By default, all of them.")
def check(name: str | None = None) -> Answer:
    """Check scenarios, their locks and images, and the pool file. Runs nothing.

    Example: check scenario-001
    """
    from reprofarm.admin.check import check_workspace
    from reprofarm.scenario.workspace import Workspace
    from reprofarm.views.scenarios import show_check

    valid, problems = check_workspace(Workspace.find(), name)
    content: dict[str, object] = {"valid": valid, "problems": problems}
    if problems:
        content["error"] = "\n".join(problem.error for problem in problems)
    return Answer(content, partial(show_check, valid, problems), BAD_INPUT if problems else 0)
