import os
import random
from itertools import product
from pathlib import Path

import pytest

from reprofarm.errors import BadInput
from reprofarm.text import decode, read_text

TEXTS = [
    "plain: text\nmore\n",
    "title: 模型加载失败\n",
    "显存不足，无法加载模型。\n请减小批大小。\n",
    "錯誤：記憶體不足\n",
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk", "gb18030"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_and_newline_reads_alike(encoding):
    for text in TEXTS:
        for newline in ("\n", "\r\n", "\r"):
            assert decode(text.replace("\n", newline).encode(encoding)) == text


DAMAGE = list(
    product(
        ["only ASCII here", "模型加载失败", "100%|████| café"], [b"\xff", b"\xe4\xbd", b"\xe9a", b"\x80\x81", b"\0"]
    )
)
# By chance, each of these is valid GBK from start to end.
TAKEN_FOR_GBK = [("only ASCII here", b"\xe4\xbd"), ("模型加载失败", b"\xe4\xbd"), ("模型加载失败", b"\xe9a")]


def damaged(around, broken):
    return around.encode() + b" " + broken + b" " + around.encode()


@pytest.mark.parametrize(("around", "broken"), [case for case in DAMAGE if case not in TAKEN_FOR_GBK])
def test_utf8_with_a_few_broken_bytes_stays_utf8(broken, around):
    data = damaged(around, broken)
    assert decode(data) == data.decode("utf-8", "replace")


@pytest.mark.parametrize(("around", "broken"), TAKEN_FOR_GBK)
def test_damaged_utf8_that_is_taken_for_gbk_gets_a_warning(tmp_path, caplog, broken, around):
    (tmp_path / "log").write_bytes(damaged(around, broken))
    read_text(tmp_path / "log", 100, "log")
    assert "the log is read as GBK, but may be damaged UTF-8" in caplog.text


def test_bytes_that_are_not_valid_get_a_warning_with_their_line(workspace):
    workspace.scenario(bug={"exception": "ValueError", "message": "没有内核"})
    (workspace.root / "a.log").write_bytes(b"ready\n\xff\n" + "ValueError: 没有内核\n".encode())
    output = workspace.cli("judge", workspace.name, "--log", "a.log", "--json")
    assert (output.code, output.json["verdict"]) == (0, "reproduced")
    assert output.err.startswith("warning: a.log:2: the log has bytes that are not valid UTF-8")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_chinese_at_the_end_of_a_long_log_is_read(tmp_path, encoding):
    text = "INFO Avg prompt throughput: 0.0 tokens/s\n" * 30_000 + "RuntimeError: 找不到设备，请检查驱动\n"
    (tmp_path / "log").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "log", 2**23, "log") == text


def test_gbk_that_is_cut_short_stays_gbk():
    assert decode("模型加载失败".encode("gbk")[:-1]) == "模型加载失\ufffd"


def test_any_bytes_decode_to_text_that_can_be_written():
    rng = random.Random(1)
    for _ in range(1000):
        data = rng.choice([b"", b"\xff\xfe", b"\xfe\xff", b"\xff\xfe\0\0"]) + rng.randbytes(rng.randrange(40))
        assert b"\r" not in decode(data).encode()


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    os.write(writer, "你好\r\n".encode("gbk"))
    os.close(writer)
    assert read_text(Path(f"/dev/fd/{reader}"), 100, "log") == "你好\n"
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "problem"), [("absent", "does not exist"), (".", "is a folder"), ("loop", "cannot be read")]
)
def test_what_cannot_be_read_is_bad_input(tmp_path, name, problem):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(BadInput, match=problem):
        read_text(tmp_path / name, 100, "log")


def test_the_limit_is_exact_and_an_endless_file_is_refused(tmp_path):
    (tmp_path / "full").write_text("x" * 1024)
    assert len(read_text(tmp_path / "full", 1024, "log")) == 1024
    with pytest.raises(BadInput, match="the log is over the limit of 1 KiB"):
        read_text(Path("/dev/zero"), 1024, "log")


def test_a_coloured_log_in_gbk_is_read():
    text = "\x1b[31mERROR\x1b[0m 模型加载失败，请检查驱动\n" * 20
    assert decode(text.encode("gbk")) == text
