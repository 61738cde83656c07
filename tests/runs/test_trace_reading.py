"""The agent reads a trace while it is still being written."""

from reprofarm.agent.tracing import Trace


def test_a_growing_trace_gives_each_whole_record_once(tmp_path):
    path = tmp_path / "trace"
    trace = Trace(str(path))
    assert not trace.read()
    content = "import\x1f7\x1f模块\x1f/a.py\0job\x1f8\x1fnot a number\0finished\x1f7\0job\x1f8".encode()
    counts = []
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        counts.append(len(trace.read()))
    assert counts.index(1) == content.index(b"\0") + 1
    assert list(trace.read()) == [(0, "import", "7", ["模块", "/a.py"]), (1, "finished", "7", [])]


def test_records_that_were_returned_do_not_change(tmp_path):
    path = tmp_path / "trace"
    trace = Trace(str(path))
    path.write_bytes(b"finished\x1f7\0")
    earlier = trace.read()
    path.write_bytes(b"finished\x1f7\0finished\x1f8\0")
    assert (len(earlier), len(trace.read())) == (1, 2)
