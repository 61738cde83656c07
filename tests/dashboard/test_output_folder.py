"""The folder writer of `export` and `report`. The samples were written by the first release's two writers."""

import os
import shutil
from pathlib import Path

import pytest

from reprofarm.errors import BadInput
from reprofarm.export.data import gather_export_data
from reprofarm.export.writing import write_export
from reprofarm.output_folder import Manifest, OutputFile, Seals, ready_file, update_folder

SAMPLES = Path(__file__).parent / "samples"
RECORDS = {"manifest": Manifest, "seals": lambda root: Seals(root, ["run"])}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_released_export_is_updated_and_the_users_files_stay(workspace, tmp_path):
    out = shutil.copytree(SAMPLES / "released-export", tmp_path / "out")
    (out / "files/edited.txt").write_text("edited")
    (out / "files/mine.txt").write_text("mine")
    farm = workspace.farm()
    write_export(farm, gather_export_data(farm, workspace.scenario()), out, "en")
    files = files_in(out)
    assert (files["files/edited.txt"], files["files/mine.txt"]) == (b"edited", b"mine")
    assert "files/old.txt" not in files
    assert b"docker run" in files["run.sh"] and b"Never run" in files["COMMENT.md"]


def test_a_released_site_is_updated_and_the_users_files_stay(archive):
    shutil.copytree(SAMPLES / "released-site", archive.out)
    edited = archive.out / "run/edited.html"
    edited.write_text(edited.read_text().replace("earlier", "edited"))
    shutil.copy(archive.out / "run/old.html", archive.out / "run/copy.html")
    assert archive.report().removed == 1
    assert sorted(os.listdir(archive.out / "run")) == ["copy.html", "edited.html"]
    assert "Nothing has run yet" in archive.text() and "--tone" in archive.text("reprofarm.css")
    assert archive.report().written == 0


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_every_file_in_the_way_is_counted_and_nothing_is_written(tmp_path, record):
    for number in range(7):
        (tmp_path / f"{number}.html").write_text("mine")
    before = files_in(tmp_path)
    wanted = [ready_file(f"{name}.html", b"ours") for name in ("new", *range(7))]
    with pytest.raises(BadInput, match=r"0\.html: was not written by .*1\.html, .*4\.html and 2 more"):
        update_folder(record(tmp_path), wanted)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_nothing_is_written_or_removed_through_a_link(tmp_path, record):
    out = tmp_path / "out"
    page = ready_file("run/a.html", b'data-page="run/a.html"')
    update_folder(record(out), [page])
    (out / "run").rename(tmp_path / "elsewhere")
    (out / "run").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(BadInput, match="is a link"):
        update_folder(record(out), [page])
    assert update_folder(record(out), []).removed == 0
    assert (tmp_path / "elsewhere/a.html").exists()


def test_a_sealed_page_is_not_rendered_again_even_after_a_checkout_with_crlf(tmp_path):
    update_folder(Seals(tmp_path, []), [OutputFile("a.html", "v1", lambda: b"one\ntwo")])
    page = tmp_path / "a.html"
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    same = OutputFile("a.html", "v1", lambda: pytest.fail("it was rendered"))
    assert update_folder(Seals(tmp_path, []), [same]).written == 0
    assert update_folder(Seals(tmp_path, []), [OutputFile("a.html", "v2", lambda: b"new")]).written == 1


def test_an_exported_file_may_change_its_kind(tmp_path):
    path = tmp_path / "a"
    for kind, is_of_kind in [
        ("file", lambda: not os.access(path, os.X_OK)),
        ("program", lambda: os.access(path, os.X_OK)),
        ("link", path.is_symlink),
        ("folder", path.is_dir),
    ]:
        update_folder(Manifest(tmp_path), [ready_file("a", b"same", kind)])
        assert is_of_kind(), kind


def test_an_exported_file_stays_when_only_the_spelling_of_its_name_changes(tmp_path):
    """`./a` and `a` are one file, as `Main.py` and `main.py` are on a disk that ignores case."""
    update_folder(Manifest(tmp_path), [ready_file("./a", b"same")])
    update_folder(Manifest(tmp_path), [ready_file("a", b"same")])
    assert (tmp_path / "a").read_bytes() == b"same"
