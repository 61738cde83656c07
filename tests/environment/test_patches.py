"""Diffs as they are pasted from a pull request."""

import subprocess

import pytest

from reprofarm import BadInput
from reprofarm.environment.patches import parse_patches, patched_paths
from reprofarm.environment.scripts.apply_patch import PatchError, apply_hunks, locate
from tests.temp_workspace import log_of

PULL_REQUEST = """\
From 0a1b Mon Sep 17 00:00:00 2001
Subject: [PATCH] Fix the answer

---
diff --git a/src/app/core.py b/src/app/core.py
index 1111111..2222222 100644
--- a/src/app/core.py
+++ b/src/app/core.py
@@ -40,3 +40,3 @@ def other():
 def answer():
-    return 41
+    return 42

diff --git a/src/app/new/extra.py b/src/app/new/extra.py
new file mode 100644
--- /dev/null
+++ b/src/app/new/extra.py
@@ -0,0 +1 @@
+WORD = "新"
diff --git a/src/app/old/gone.py b/src/app/old/gone.py
deleted file mode 100644
--- a/src/app/old/gone.py
+++ /dev/null
@@ -1 +0,0 @@
-x = 1
diff --git a/src/app/before.py b/src/app/after.py
similarity index 100%
rename from src/app/before.py
rename to src/app/after.py
diff --git a/tests/app/core.py b/tests/app/core.py
--- a/tests/app/core.py
+++ b/tests/app/core.py
@@ -1 +1 @@
-a
+b
"""
CHECK = """
    import importlib.util as u, app.core, app.after
    from app.new.extra import WORD
    print(app.core.answer(), WORD, u.find_spec("app.old"), u.find_spec("app.before"))
"""


@pytest.mark.docker
def test_a_pull_request_applies_to_the_installed_package_or_says_why_not(workspace, index):
    files = {"app/core.py": "def answer():\n    return 41\n\n", "app/old/gone.py": "x = 1\n", "app/before.py": "y = 1"}
    index.add("app", "1.0", files=files)
    workspace.scenario(CHECK, pins=["app==1.0"])
    patch = workspace.root / "fix.diff"

    def repro(text):
        patch.write_bytes(text.encode())
        return workspace.repro(patch=str(patch))

    patched = repro(PULL_REQUEST.replace("\n", "\r\n"))
    assert log_of(patched) == "42 新 None None\n"
    assert "skipped: tests/app/core.py" in patched.warnings[0]
    mismatch = repro(PULL_REQUEST.replace("return 41", "return 40"))
    assert mismatch.verdict == "blocked"
    assert "src/app/core.py: hunk 1 (@@ -40,3 +40,3 @@)" in mismatch.reason
    elsewhere = repro(PULL_REQUEST.replace("/app/", "/absent/"))
    assert elsewhere.verdict == "blocked"
    assert "no installed file (src/absent/core.py" in elsewhere.reason


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("demo/core.py", "demo/core.py"),
        ("python/demo/core.py", "demo/core.py"),
        ("libs/core/demo/core.py", "demo/core.py"),
        ("demo/demo/core.py", "demo/core.py"),
        ("/home/me/demo/src/demo/core.py", "demo/core.py"),
        ("/opt/conda/lib/python3.10/site-packages/demo/core.py", "demo/core.py"),
        ("src/lonely.py", "lonely.py"),
        ("demo/models/yaml/__init__.py", "demo/models/yaml/__init__.py"),
        ("tests/demo/core.py", None),
        ("json/__init__.py", None),
        ("demo/../../etc/passwd", None),
        ("README.md", None),
    ],
)
def test_a_diffs_path_leads_to_the_installed_file(tmp_path, monkeypatch, path, found):
    (tmp_path / "demo").mkdir()
    for file in ("demo/__init__.py", "demo/core.py", "lonely.py"):
        (tmp_path / file).touch()
    monkeypatch.syspath_prepend(tmp_path)
    target = locate(path)
    assert (target and target.path) == (found and str(tmp_path / found))


def diff_of(tmp_path, before, after):
    (tmp_path / "a").write_bytes(before.encode())
    (tmp_path / "b").write_bytes(after.encode())
    output = subprocess.run(["diff", "-U1", "a", "b"], cwd=tmp_path, capture_output=True).stdout
    return parse_patches([output.decode()])[0]["hunks"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a\nb", "a\nb\nc"),
        ("a\nb\n", "a\nc"),
        ("", "a\n"),
        ("a\n", ""),
        ("a\r\nb\r\n", "a\r\nc\r\nb\r\n"),
        ("a\n\x0c\nb\n", "a\n\x0c\nc\n"),
        ("x\ny\n" * 9, "x\ny\n" * 2 + "new\n" + "x\ny\n" * 5 + "x\nz\nx\ny\n"),
    ],
)
def test_hunks_give_what_diff_compared(tmp_path, before, after):
    assert apply_hunks(before, diff_of(tmp_path, before, after)) == after


def test_a_change_that_the_release_has_is_reported_as_applied_already(tmp_path):
    with pytest.raises(PatchError, match="already"):
        apply_hunks("a\nnew\nb\n", diff_of(tmp_path, "a\nb\n", "a\nnew\nb\n"))


def test_the_patched_paths_are_read_even_from_a_damaged_patch():
    assert patched_paths(PULL_REQUEST) == ["src/app/core.py", "src/app/new/extra.py", "/dev/null", "tests/app/core.py"]
    assert patched_paths("+++ app/core.py\t2024-01-01\n@@ damaged") == ["app/core.py"]
    assert patched_paths("just words") == []


@pytest.mark.parametrize("text", ["just words\n", "@@ -1 +1 @@\n-a\n+b\n", "--- a/x\n+++ b/x\n@@ -1,5 +1,5 @@\n-a\n"])
def test_what_is_no_whole_diff_is_bad_input(text):
    with pytest.raises(BadInput, match="unified diff"):
        parse_patches([text])
