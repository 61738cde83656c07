"""The bench on miniatures of its packages. Its times mean nothing here."""

import pytest

from bench.sides import MARK

pytestmark = [pytest.mark.docker, pytest.mark.heavy]


def test_the_bench_measures_both_sides_and_leaves_nothing(workspace, index, engine):
    index.add("litellm", "1.75.8", "from openai import ResponseTextConfig", requires=["openai", "httpx"])
    for version in ("1.99.9", "1.100.0", "1.100.2", "1.109.1"):
        index.add("openai", version, "" if version == "1.100.0" else "ResponseTextConfig = 1")
    for version in ("0.27.2", "0.28.1"):
        index.add("httpx", version)
    before = engine.api.images(all=True, quiet=True, filters={"label": MARK})
    output = workspace.cli("bench", "--only", "builds", "--json")
    assert output.code in (0, 1), output.err
    *changes, bisection, _ = output.json["measured"]
    assert [0 < change["farm_bytes"] < change["dockerfile_bytes"] for change in changes] == [True, True]
    assert bisection["what"].startswith("bisect openai 1.100.0 to 1.109.1")
    assert engine.api.images(all=True, quiet=True, filters={"label": MARK}) == before
