import pytest

from reprofarm.logs.fingerprint import fingerprint

HIP = "HIP error: invalid device function"


def of(message, *frames, kind="exception", type="RuntimeError"):
    return fingerprint(kind, type, message, frames)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("[address=0.0.0.0:41595, pid=24878] Device string is empty", "Device string is empty"),
        ("worker pid=12 on rank 0 left at 2026-01-02 03:04:05", "worker pid=977 on rank 3 left at 2025-11-12 13:14:15"),
        ("cannot reach 10.0.0.1:8000 on port 80", "cannot reach 127.0.0.1:9 on port 8080"),
        ("/usr/lib/a/_C.so: undefined symbol: f", "/opt/venv/b/_C.so: undefined symbol: f"),
        ("bad pointer 0x7f00aa at ops.cu:12", "bad pointer 0x55 at ops.cu:340"),
        ("无法打开/data/a/model.bin", "无法打开/srv/model.bin"),
        ("__init__() got no argument 'h_in'", "init() got no argument 'h\\_in'"),
        ("HIP out of memory. Tried to allocate 2.00 GiB.", "HIP out of memory. Tried to allocate 20.00 MiB. GPU 1"),
        (f"{HIP}\nHIP kernel errors might be late", f"{HIP} HIP kernel errors might be late"),
        ("gave up after 30.2 seconds", "gave up after 31 seconds"),
    ],
)
def test_what_varies_between_runs_is_ignored(one, other):
    assert of(one) == of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("No suitable kernel. h_out=18944", "No suitable kernel. h_out=11008"),
        ("模型加载失败", "显存不足"),
        ("无法打开/data/a，权限不足", "无法打开/data/a，文件不存在"),
        ("unsupported arch gfx906", "unsupported arch gfx928"),
        ("Error(s) in loading:\n\tmissing key a", "Error(s) in loading:\n\tsize mismatch"),
        ("libfoo.so.1: cannot open", "libbar.so.1: cannot open"),
    ],
)
def test_what_distinguishes_bugs_is_kept(one, other):
    assert of(one) != of(other)


def test_a_specific_message_needs_no_frames():
    assert of("No suitable kernel", "a.py:f") == of("No suitable kernel", "b.py:g") == of("No suitable kernel")


@pytest.mark.parametrize(
    "failure", [{"message": HIP}, {"message": "", "type": "AssertionError"}, {"message": "", "kind": "signal"}]
)
def test_a_generic_message_is_identified_by_its_innermost_frame(failure):
    def at(*frames):
        return fingerprint(**{"kind": "exception", "type": "RuntimeError", **failure}, frames=frames)

    report = at("server.py:main", "custom_ops.py:rms_norm", "ops.py:call")
    assert report == at("repro.py:<module>", "_custom_ops.py:rms_norm", "_ops.py:__call__")
    assert report != at("server.py:main", "_custom_ops.py:rotary", "_ops.py:__call__")


def test_the_class_counts_but_not_its_module():
    assert of("x", type="torch.OutOfMemoryError") == of("x", type="torch.cuda.OutOfMemoryError") != of("x")


def test_the_fingerprint_is_versioned():
    assert of("x").startswith("v1:")
