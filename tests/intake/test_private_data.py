import pytest

from reprofarm.intake.report import without_private_data

FAKE = "FAKEfake0000FAKEfake"


@pytest.mark.parametrize(
    "form",
    [
        *("--api-key {}", "https://{}@example.org/x"),
        *("write to {}@example.org", "邮箱{}@example.cn谢谢", "/home/{0}/x and /data/{0}/y", "C:\\Users\\{}\\x"),
        *("/Users/{}/x", "(base) {}@box:~$ ls", "[{}@box src]$ ls", "/home/{0}/x /tmp/torchinductor_{0}/y"),
    ],
)
def test_private_data_is_removed_and_lines_keep_their_numbers(form):
    cleaned = without_private_data(form.format(FAKE))
    assert FAKE not in cleaned
    assert cleaned.count("\n") == form.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "git@example.org:a/b.git vllm@0.5.4 root@box:/app# /home/Qwen2.5-7B-Instruct /home/models/x",
        "-e git+https://example.com/finch.git@abc1234#egg=finch",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert without_private_data(text) == text


def test_nothing_private_reaches_any_file(run_capture):
    captured, setup = run_capture(
        f"# fakename@example.org cannot start it on MI210\n"
        f"HF_TOKEN=hf_{FAKE} vllm serve /home/fakename/owl --api-key {FAKE}\n"
        f"```python\nimport openai\nopenai.OpenAI(api_key='{FAKE}')\n```\n"
        f"ValueError: https://me:{FAKE}@example.org refused\n"
    )
    written = "".join(file.read_text() for file in captured.path.iterdir())
    assert FAKE not in written
    assert "fakename" not in written
    assert (setup.env, setup.assets) == ({}, {"/home/user/owl": "pool:owl"})
    assert setup.launch == "vllm serve /home/user/owl"


@pytest.mark.parametrize("keys", [f"\\\n  {FAKE}", f"first-key '{FAKE}'"])
def test_the_launch_is_the_same_without_its_keys(run_capture, keys):
    captured, setup = run_capture(
        f"On MI210:\n\n```\nvllm serve /m/owl --api-key {keys} -tp 2\n```\nValueError: no kernel\n"
    )
    assert FAKE not in "".join(file.read_text() for file in captured.path.iterdir())
    assert setup.launch == "vllm serve /m/owl -tp 2"
