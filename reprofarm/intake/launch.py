"""Drafts what a scenario runs: the launch, its assets and variables, and how its server is probed."""

import posixpath
import re
from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Any

from reprofarm.intake.commands import PROGRAM_FOLDER, ReportedCommand
from reprofarm.intake.facts import ParsedReport
from reprofarm.intake.scripts import ReportedScript, find_prompt, find_request
from reprofarm.intake.shell import option_value, unquoted
from reprofarm.redaction import REDACTED

_TENSOR_PARALLEL = (
    "--tensor-parallel-size",
    "-tp",
    "--tp",
    "--tp-size",
    "--vllm-tensor-parallel-size",
    "--nproc-per-node",
)
_PIPELINE_PARALLEL = ("--pipeline-parallel-size", "-pp", "--pp-size")
_DATA_PARALLEL = ("--data-parallel-size", "-dp", "--dp", "--dp-size")
_SAMPLING_PARAMS = ("temperature", "seed", "max_tokens", "stream", "top_p")
_GREETINGS = {"en": "Hello, who are you?", "zh": "你好，你是谁？"}
# Variables that are left out. The farm maps the cards itself, and the rest describe the reporter's host.
_HOST_VARIABLE = re.compile(r"(?i)\w*(?:VISIBLE_DEVICES|_proxy|SOCKET_IFNAME|IB_HCA|HOST_IP|_ENDPOINT)$|PATH$|HOME$")
# Group 1 is a value that the reporter did not fill in: "$MODEL", "<cards>", "[path]", "...". Single quotes are skipped.
_PLACEHOLDER = re.compile(
    r"'[^']*'|(\$\{?[A-Za-z_]\w*\}?|(?<![^\s=/])(?:<[A-Za-z][\w ./-]*>|\[[A-Za-z]+\]|\.\.\.)(?![^\s/]))"
)
# "--api-key KEY", in words that are joined by NUL. One option may give several keys.
_KEY_OPTION = re.compile(rf"\0--(?:api[-_]key|hf[-_]token)(?:=|\0(?!-))[^\0]*(?:\0['\"]?{REDACTED}['\"]?(?![^\0]))*")

# The word in front of a model or another input: "serve", "-m", "--model-path", "--tokenizer".
_INPUT_FLAG = re.compile(
    r"serve|api_server|-md?|--(?:[\w-]*model(?:[-_](?:path|dir|name[-_]or[-_]path))?|tokenizer(?:[-_]path)?|mmproj|lora.*|adapters)"
)
# An option whose value is written, or is only a name: "-o", "--log-file", "--served-model-name".
_OUTPUT_FLAG = re.compile(
    r"-o|--.*(?:out(?:put)?|log|result|save|cache|download|served|alias|prefix|root[-_]path|endpoint).*"
)
# A path that the image or the container supplies: "/usr/lib", "/opt/rocm-6.2".
_IN_THE_IMAGE = re.compile(
    r"/(?:dev|proc|sys|etc|bin|sbin|lib\w*|usr|opt/(?:rocm|dtk|hyhal|conda|venv)[^/]*|(?:vllm|sgl)-workspace|v1)(?:/|$)"
)
# "/data/model", "~/model", "./a.gguf", "org/model"
_PATH = re.compile(r"(?:~|\$HOME|\$\{HOME\}|\.{1,2})?/?[\w@+-][\w.@+/ -]{0,400}")
# A model's name on a hub, such as "Qwen/Qwen3-8B", but not a relative path such as "models/qwen".
_HUB_NAME = re.compile(r"(?!(?:models?|data|weights|checkpoints?|output|ckpt)/)[A-Za-z0-9][\w.-]*/\w[\w.-]*", re.ASCII)
_DATA_FILE = re.compile(r"\.(?:gguf|jinja2?|jsonl?|ya?ml|txt|bin|safetensors|pt|png|jpe?g|wav|raw)$")
# The end of one file of a split model: "-00001-of-00002.gguf". Its whole folder is needed.
_SHARD = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


class LaunchDraft:
    """The keys of a draft scenario that say what to run.

    Each guess is recorded in `assumed`, and each thing that the reporter must be asked for in `missing`.
    """

    def __init__(self, parsed: ParsedReport) -> None:
        self._parsed = parsed
        self._mounts = _AssetMounts()
        self._words = list(parsed.launch.words) if parsed.launch else []
        self.assumed: list[str] = []
        self.missing: dict[str, str] = {}  # a key of `QUESTIONS` -> the detail that is missing
        self.needs_network = False

        # Each step uses those before it, and adds to the attributes above.
        self.ready = self._ready_url()
        script_names = self._name_scripts()
        self.files = {name: script.source for script, name in script_names.items()}
        self._clients = [name for script, name in script_names.items() if script.is_client]
        self.command = self._draft_command()
        self.env = self._draft_env()
        self.probes = []
        if self.ready:
            self.probes.append(self._draft_probe())
        self.assets = self._mounts.assets
        self._note_assets()

    @property
    def card_count(self) -> int | None:
        """How many cards the launch or its script says that it uses, or None if neither says."""
        tensor = self._parallel_size(_TENSOR_PARALLEL)
        pipeline = self._parallel_size(_PIPELINE_PARALLEL)
        data = self._parallel_size(_DATA_PARALLEL)
        if "--enable-dp-attention" in self._words:  # SGLang then splits the tensor-parallel cards, and adds none
            data = 0
        if tensor or pipeline or data:
            return min(1024, (tensor or 1) * (pipeline or 1) * (data or 1))
        in_script = re.search(r"(?:tensor_parallel|tp)_size ?= ?(\d{1,2})\b", "".join(self.files.values()))
        if not in_script:
            return None
        return int(in_script[1]) or None

    def _parallel_size(self, option_names: Sequence[str]) -> int:
        """Returns the value of an option for parallelism, or 0 if it is absent or not a sensible number."""
        size = option_value(self._words, *option_names) or ""
        if re.fullmatch("[1-9][0-9]?", size):
            return int(size)
        return 0

    def _ready_url(self) -> str | None:
        """Returns the URL that shows that the server is ready, or None if the launch is no known server."""
        launch = self._parsed.launch
        if not launch or not launch.program or not launch.program.port:
            return None
        port_options = ["--port", "--server-port"]
        if "xinference" in self._words[0]:
            port_options.append("-p")
        port = option_value(self._words, *port_options) or ""
        if not re.fullmatch(r"[1-9][0-9]{0,4}", port) or int(port) > 65535:
            port = str(launch.program.port)
        return f"http://127.0.0.1:{port}{launch.program.health}"

    def _name_scripts(self) -> dict[ReportedScript, str]:
        """Gives each script of the report a file name, and makes the launch run the main one."""
        names = {}
        for number, script in enumerate(self._parsed.scripts, 1):
            names[script] = "reproduce.py" if number == 1 else f"reproduce_{number}.py"

        launched = self._launched_file()
        file_name = launched.rpartition("/")[2]
        main = self._main_script(file_name)
        if main and launched.endswith(".py"):
            names[main] = re.sub(r"[^\w.-]", "_", file_name).lstrip(".-")[-100:]
            self._words[self._words.index(launched)] = names[main]
            self.assumed.append(f"{names[main]} is the script on line {main.line} of the report.")
            self._provide_inputs(main)
        elif main and not self._words:
            self._words = ["python", names[main]]
            self.assumed.append(f"The launch runs the script on line {main.line}; the report gives no command.")
            self._provide_inputs(main)
        elif launched:
            self.missing["script"] = launched
        return names

    def _launched_file(self) -> str:
        """Returns the path of the script that the launch runs, or "" if it runs none or is a known server."""
        if not self.ready:
            for word in self._words:
                if word.endswith((".py", ".sh")):
                    return word
        return ""

    def _main_script(self, launched_name: str) -> ReportedScript | None:
        """Returns the first script that is no client, or else a client if the launch runs a file named as one."""
        scripts = self._parsed.scripts
        for script in scripts:
            if not script.is_client:
                return script
        if scripts and "client" in launched_name.lower():
            self.assumed.append("The client fails by itself; the report gives no command for its server.")
            return scripts[0]
        return None

    def _provide_inputs(self, script: ReportedScript) -> None:
        """Mounts the paths that a script names, and asks for a network if it names a model on a hub."""
        for literal in script.strings:
            if re.fullmatch(r"(?:/[\w.-]+){2,}/?|/models?", literal) and not literal.startswith("/tmp"):
                self._mounts.mount_in_place(literal)
            elif _is_hub_name(literal) and re.search(r"[A-Z\d]", literal) and not self.needs_network:
                self.needs_network = True
                self.assumed.append(
                    f"The script downloads {literal}, so it asks for a network; an asset would spare that."
                )

    def _draft_command(self) -> str | None:
        if not self._words:
            self.missing["command"] = ""
            return None
        if self._parsed.launch:
            self._note_choice_of(self._parsed.launch)
        words = [self._program_name(), *self._words[1:]]
        words = self._without_keys(words)
        words = self._mounts.rewrite_command(words)
        words = self._on_loopback(words)
        command = " ".join(words)

        placeholders = [found[1] for found in _PLACEHOLDER.finditer(command) if found[1]]
        if placeholders:
            self.missing["values"] = ", ".join(dict.fromkeys(placeholders))[:200]
        if option_value(words, "-hf", "--hf-repo", "-mu", "--model-url"):
            self.needs_network = True
            self.assumed.append("The launch downloads its model, so it asks for a network; an asset would spare that.")
        if (option_value(words, "--nnodes") or "1") != "1":
            self.missing["one machine"] = ""
        return command

    def _note_choice_of(self, launch: ReportedCommand) -> None:
        """Records the guesses that were made in choosing and reading the reporter's command."""
        line = launch.line.number
        if launch.entrypoint:
            self.assumed.append(f"The image's entry point is `{launch.entrypoint}`; the report gives its arguments.")
        if launch.works:
            self.assumed.append(f"The command on line {line} is the one that fails, though it is shown as working.")
        elif any(other.program == launch.program and other.words != launch.words for other in self._parsed.commands):
            self.assumed.append(f"Of the report's launch commands, that on line {line} is the one that fails.")
        if launch.is_in_chain:
            self.assumed.append(f"The other shell steps around the command on line {line} do not matter.")
        if not launch.is_whole:
            self.missing["whole command"] = ""

    def _program_name(self) -> str:
        """Returns the program without its folder, since the reporter's own build or virtualenv is not in the image."""
        written = self._words[0]
        launch = self._parsed.launch
        name = re.sub(rf"^{PROGRAM_FOLDER}|\.exe$", "", written)
        if name == written or not launch or not launch.program or launch.container:
            return written
        self.assumed.append(f"{name} is on the image's PATH; the reporter ran {written}.")
        return name

    def _without_keys(self, words: list[str]) -> list[str]:
        """Removes the options that give a key. The keys are redacted, and a server with one would refuse the probes."""
        kept = _KEY_OPTION.sub("", "\0".join(words)).split("\0")
        if kept != words:
            self.assumed.append("The launch needs no key; the reporter's option for one is left out.")
        return kept

    def _on_loopback(self, words: list[str]) -> list[str]:
        """Makes a server that listened on the reporter's own address listen on 127.0.0.1."""
        host = option_value(words, "--host", "-H")
        if not self.ready or host in (None, "", "0.0.0.0", "127.0.0.1", "localhost", "::"):
            return words
        self.assumed.append("The server listens on 127.0.0.1, in place of the reporter's own address.")
        joined = re.sub(r"(\0--host|\0-H)[\0=][^\0]*", "\\1\0" + "127.0.0.1", "\0".join(words))
        return joined.split("\0")

    def _draft_env(self) -> dict[str, str]:
        env = {}
        left_out = []
        for name, value in self._parsed.facts.env.items():
            is_path_or_variable = re.search(r"^[/~]|\$", value)
            if _HOST_VARIABLE.match(name) or is_path_or_variable:
                left_out.append(name)
            else:
                env[name] = value
        if left_out:
            self.assumed.append(f"Left out, as they describe the reporter's host: {', '.join(left_out)}.")
        return env

    def _draft_probe(self) -> dict[str, Any]:
        """Returns the reporter's request or client as a probe, or else a plain chat turn."""
        failure = self._parsed.facts.failure
        request = find_request(self._parsed.text)
        if failure and failure.kind == "wrong-output":
            # The reply must be judged, and that takes a `chat` probe.
            if request:
                return _as_chat_probe(request["json"]) or self._plain_chat_probe()
        elif request:
            return self._with_moved_model(request)
        elif self._clients:
            self.assumed.append(f"The request is {self._clients[0]}, a script from the report.")
            return {"run": f"python {self._clients[0]}"}
        return self._plain_chat_probe()

    def _with_moved_model(self, request: dict[str, Any]) -> dict[str, Any]:
        """Makes a request name the model by its new path, unless the server is given a name for it."""
        model = request["json"].get("model")
        was_moved = isinstance(model, str) and model in self._mounts.moved
        if not was_moved or option_value(self._words, "--served-model-name"):
            return request
        body = {**request["json"], "model": self._mounts.moved[model]}
        return {**request, "json": body}

    def _plain_chat_probe(self) -> dict[str, Any]:
        prompt = find_prompt(self._parsed.text)
        adapter = re.match(r"([\w.-]+)=", option_value(self._words, "--lora-modules") or "")
        if prompt is None:
            turn = "one chat turn with the adapter" if adapter else "one chat turn"
            self.assumed.append(f"The request is {turn}; the report shows none.")
            self.missing["request"] = ""
            prompt = _GREETINGS[self._parsed.facts.language]
        if "xinference" in self._words[0]:
            self.missing["model launch"] = ""
        probe = {"chat": prompt}
        if adapter:
            probe["model"] = adapter[1]
        return probe

    def _note_assets(self) -> None:
        for written, point in self._mounts.moved.items():
            self.assumed.append(f"{point} stands for the reporter's {written}.")
        names = [address.removeprefix("pool:") for address in self.assets.values() if address.startswith("pool:")]
        if names:
            self.assumed.append(f"The pool's `assets` hold copies of the reporter's files as {', '.join(names)}.")


def _as_chat_probe(body: dict[str, Any]) -> dict[str, Any] | None:
    """Returns a `chat` probe with a request's last prompt and its sampling settings, or None if it has no prompt."""
    messages = body.get("messages")
    if isinstance(messages, list) and messages and isinstance(messages[-1], dict):
        prompt = messages[-1].get("content")
    else:
        prompt = body.get("prompt") or body.get("text")
    if not isinstance(prompt, str) or not prompt.strip():
        return None
    probe: dict[str, Any] = {"chat": prompt}
    params = {name: body[name] for name in _SAMPLING_PARAMS if name in body}
    if params:
        probe["params"] = params
    return probe


class _AssetMounts:
    """Turns the paths and model names in a command into assets, since a scenario gets no host path and no network."""

    def __init__(self) -> None:
        self.assets: dict[str, str] = {}  # mount point -> address
        self.moved: dict[str, str] = {}  # as the reporter wrote it -> where the scenario has it

    def rewrite_command(self, words: Sequence[str]) -> list[str]:
        """Adds an asset for each input in a command, and returns the command with their paths in the scenario."""
        arguments = [self._rewrite_word(word, previous) for previous, word in pairwise(words)]
        return [words[0], *arguments]

    def _rewrite_word(self, word: str, previous: str) -> str:
        flag = previous
        prefix = ""
        if re.match(r"[\w.-]+=", word):  # "--model=PATH", or "NAME=PATH" as the value of the previous option
            name = word.partition("=")[0]
            prefix = f"{name}="
            if name.startswith("-"):
                flag = name
        written = unquoted(word.removeprefix(prefix))
        if _OUTPUT_FLAG.fullmatch(flag) or written.endswith((".py", ".sh")) or not _PATH.fullmatch(written):
            return word
        if written.startswith("/") and ".." not in written:
            self.mount_in_place(written)
        elif " " not in written and not written.startswith("-") and _is_input(flag, written):
            return prefix + self._mount_under_assets(written)
        return word

    def mount_in_place(self, path: str) -> None:
        """Mounts an asset at the absolute path where the reporter had it, unless the image supplies that path."""
        if _IN_THE_IMAGE.match(path) or not _PATH.fullmatch(path) or ".." in path:
            return
        if _SHARD.search(path[1:]) and "/" in path[1:]:
            path = posixpath.dirname(path)
        point = posixpath.normpath(path)
        if point not in self.assets and point != "/tmp":
            self.assets[point] = self._pool_address(point)

    def _mount_under_assets(self, written: str) -> str:
        """Mounts a relative path or a hub's model under /assets, and returns its new path."""
        if written in self.moved:
            return self.moved[written]
        folder, _, leaf = written.rstrip("/").rpartition("/")
        if _SHARD.search(leaf):
            point = self._mount_point(posixpath.basename(folder))
            self.moved[written] = f"{point}/{leaf}"
        else:
            point = self._mount_point(leaf)
            self.moved[written] = point
        if _is_hub_name(written):
            self.assets[point] = f"hf:{written}"
        else:
            self.assets[point] = self._pool_address(point)
        return self.moved[written]

    def _mount_point(self, name: str) -> str:
        return _unused_name(f"/assets/{_safe_name(name)}", self.assets)

    def _pool_address(self, point: str) -> str:
        return _unused_name(f"pool:{_safe_name(posixpath.basename(point))}", self.assets.values())


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not _DATA_FILE.search(name) and ".." not in name


def _is_input(flag: str, written: str) -> bool:
    """Returns whether a relative path or a name, given after `flag`, is something that the launch reads."""
    if re.match(r"[~.$]", written) or _DATA_FILE.search(written):
        return True
    is_module = flag == "-m" and re.fullmatch(r"[\w.]+", written)
    return bool(_INPUT_FLAG.fullmatch(flag)) and not is_module


def _safe_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+|\.{2,}", "-", name).strip(".+-") or "model"


def _unused_name(name: str, taken: Container[str]) -> str:
    """Returns the name, with a number after it if it is taken."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate
