"""The site as a browser shows it, from disk."""

import pytest

from reprofarm.environment.locks.lock import Lock
from reprofarm.environment.model import Environment
from reprofarm.store.result import Drift
from reprofarm.verdict.evidence import Evidence, Exchange
from reprofarm.verdict.outcome import Failure
from reprofarm.verdict.replies.reply import Reply

MARKUP = "</script></title>\"'><img src=x onerror=alert(1)><b>{{ 7*7 }}</b> &amp; 你好"
SOUND, LOOP = "北京是中国的首都，🙂 有很长的历史。", "好的好的" * 60
REDUCTION = {"cpu": {"image": "python-3.11", "launch": "true", "stand_in": "A stub took the card's place."}}


def answered(*texts):
    return Evidence("probed", exchanges=tuple(Exchange(0, 1, reply=Reply(text, "Tell me")) for text in texts))


def visit(page, archive, path="index.html"):
    page.goto((archive.out / path).as_uri())


def rows(page):
    return page.locator("#grid tbody tr:visible th a").all_text_contents()


@pytest.fixture
def farm(archive):
    workspace, run, cell = archive.temp_workspace, archive.run, archive.cell
    workspace.scenario(name="alpha", title="Alpha", tags=["vllm"], fixes={"upgrade": {"pins": ["lib==2"]}})
    workspace.scenario(name="beta", title="Beta 显存不足", tags=["sglang"], reductions=REDUCTION)
    workspace.scenario(name="gamma", title="Gamma")
    archive.matrix(
        cell(run("alpha")),
        cell(run("alpha", "clean", fix="upgrade"), fix="upgrade"),
        cell(run("beta", "blocked"), "skipped", hardware="MI308X"),
        cell(run("beta", setup=1), "unexpected", stack="next", previous="clean"),
    )
    tried = {"1.0": "clean", "1.9": "reproduced", "1.4": "clean", "1.6": "different", "1.5": "reproduced"}
    points = tuple(f"1.{minor}" for minor in range(10))
    archive.bisection("alpha", points, tried, boundary=("1.4", "1.5"), direction="broke", skipped=("1.6",))
    archive.report()
    return archive


def test_filters_narrow_the_grid_and_live_in_the_address(page, farm):
    visit(page, farm)
    assert rows(page) == ["Beta 显存不足", "Alpha", "Gamma"]
    assert page.locator("#grid th:has(.o-open-bug) a").all_text_contents() == ["Alpha"]
    change = page.locator("#changes li")
    assert all(words in change.text_content() for words in ("clean", "reproduced", "unexpected", "stand-in", "next"))
    assert change.bounding_box()["y"] < page.locator("#grid").bounding_box()["y"]

    page.keyboard.press("/")
    page.keyboard.type("显存 BETA")
    assert (rows(page), page.text_content("#shown")) == (["Beta 显存不足"], "1 of 3 scenarios")
    page.select_option("[name=hardware]", label="MI308X")
    page.reload()
    assert page.locator("#grid thead th:visible").all_text_contents() == ["Scenario", "MI308X own packages"]
    assert page.locator(".tile:visible b").all_text_contents() == ["blocked"]

    for address, expected in [
        ("outcome=changed", ["Beta 显存不足"]),
        ("outcome=clean", ["Alpha"]),
        ("tag=%3Dvllm", ["Alpha"]),
        ("stack=%3Dnext&real=on", []),
    ]:
        page.goto("about:blank")
        page.goto(f"{(farm.out / 'index.html').as_uri()}#{address}")
        assert (rows(page), page.is_visible("#nothing")) == (expected, not expected)
    page.click("text=Clear")
    page.wait_for_selector("#shown:text-is('3 scenarios')")
    page.click(".counts a:has-text('unexpected')")
    page.wait_for_selector("#shown:text-is('1 of 3 scenarios')")


def test_the_keyboard_leads_from_a_cell_to_its_run_and_its_scenario(page, farm):
    visit(page, farm)
    page.focus("#grid tbody th a")
    page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "stand-in" in page.title() and "Reduction" in page.text_content(".notice.hatched")
    assert "A stub took the card's place." in page.text_content(".notice.hatched")

    visit(page, farm, "scenario/alpha.html")
    assert page.locator(".search .label").all_text_contents() == ["1.0", "1.4", "1.5", "1.6", "1.9"]
    assert page.locator(".search .side .word").all_text_contents() == ["clean", "reproduced"]
    assert page.locator(".search > .minor").all_text_contents() == ["+3", "+2"]
    assert "0 of 1 run" in page.text_content("#fixes")


def test_every_page_fits_a_phone_and_follows_the_theme(page, farm):
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("scenario/alpha.html", max(name for name in farm.files() if name.startswith("run/")), "index.html"):
        visit(page, farm, path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    page.reload()
    assert (background(), page.text_content("#theme")) == (light, "Theme: light")


def test_a_run_opens_at_its_failure_with_the_loop_marked_and_the_drift(page, archive):
    name = archive.temp_workspace.scenario()
    log = "".join("ValueError: the bug\n" if number == 3000 else f"10%\rline {number}\n" for number in range(1, 6001))
    environment = Environment("sha256:0", "debian", "python", "3.11", {"lib": "2.0"}, Lock(inputs="", basis=""))
    fields = {"evidence": answered(SOUND, SOUND + LOOP), "drift": Drift({"lib": ("1.0", "2.0")}, {"gone": "3"})}
    run = archive.run(name, log=log, failure_line=3000, environment=environment, **fields)
    archive.report()
    visit(page, archive, f"run/{run.id}.html")
    box, line = (page.locator(selector).bounding_box() for selector in (".log", ".log .at"))
    assert box["y"] < line["y"] < box["y"] + box["height"] - line["height"]
    assert line["y"] + line["height"] < page.viewport_size["height"]
    assert [page.text_content(selector) for selector in (".at", "#L2999")] == ["ValueError: the bug", "line 2999"]
    assert page.locator(".log div").count() < 1000 and page.is_visible("#L6000")
    assert page.locator(".reply-text").all_text_contents() == [SOUND + LOOP, SOUND]
    assert set(page.text_content("mark")) == set("好的")
    assert page.locator("#drift tbody td").all_text_contents() == ["lib", "1.0", "2.0"]


def test_text_that_looks_like_markup_stays_text(page, archive):
    name = archive.temp_workspace.scenario(
        title=MARKUP, source="javascript:alert(1)", assumed=[MARKUP], stand_in=MARKUP
    )
    failure, evidence = Failure("exception", MARKUP, MARKUP, "v1:0"), answered(MARKUP + LOOP)
    run = archive.run(name, log=f"\x1b[31m{MARKUP}\x1b[0m\n", failure=failure, reason=MARKUP, evidence=evidence)
    archive.matrix(archive.cell(run, "unexpected", hardware=MARKUP, stack=MARKUP, previous="clean"))
    archive.bisection(name, (MARKUP, "2"), {MARKUP: "clean"}, boundary=(MARKUP, "2"), subject=MARKUP, reason=MARKUP)
    archive.report()
    for path, selectors in {
        "index.html": ("#grid tbody th a", "#grid thead b", "#changes strong"),
        f"scenario/{name}.html": ("h1", "figcaption p", "figcaption code"),
        f"run/{run.id}.html": ("#L1", "#cause b", ".reply-text"),
    }.items():
        visit(page, archive, path)
        assert all(page.text_content(selector).startswith(MARKUP) for selector in selectors), path
        assert page.locator("img, body script, [onerror], a[href^=javascript]").count() == 0


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_an_open_bug_does_not_look_like_a_fix_that_holds(page, workspace, archive, theme):
    workspace.scenario(name="open", title="Open")
    workspace.scenario(name="fixed", title="Fixed", status="fixed", fixes={"upgrade": {"pins": ["lib==2"]}})
    archive.matrix(
        archive.cell(archive.run("open")),
        archive.cell(archive.run("fixed")),
        archive.cell(archive.run("fixed", "clean", fix="upgrade"), fix="upgrade"),
    )
    archive.report()
    page.emulate_media(color_scheme=theme)
    visit(page, archive)
    icons = page.locator(".tile i")
    assert icons.evaluate_all("icons => icons.map(icon => icon.ariaLabel)") == [
        "open bug",
        "before the fix",
        "fix holds",
    ]
    assert len(set(icons.all_text_contents())) == 3
    assert len(set(page.locator(".tile").evaluate_all("tiles => tiles.map(tile => getComputedStyle(tile).color)"))) == 3
    for place in ("h1", ".counts", ".legend", "#grid tbody th", ".tile"):
        assert "open bug" in page.text_content(place), place

    for outcome, expected in [("open-bug", ["Open"]), ("fix-holds", ["Fixed"]), ("as-expected", ["Open", "Fixed"])]:
        page.select_option("[name=outcome]", outcome)
        assert rows(page) == expected
    visit(page, archive, "scenario/open.html")
    assert "open bug" in page.text_content("#cells") and "✓" not in page.text_content("main")
