"""What a scenario runs: the launch, its assets and variables, and how its server is probed."""

import re
from typing import Any

from reprofarm.intake.commands import Command
from reprofarm.intake.facts import Reading
from reprofarm.intake.mounts import Mounts, is_hub_name
from reprofarm.intake.programs import FOLDER
from reprofarm.intake.requests import as_chat, find_prompt, find_request
from reprofarm.intake.scripts import Script
from reprofarm.intake.shell import option
from reprofarm.redaction import REDACTED

_PARALLELISM = (
    ("--tensor-parallel-size", "-tp", "--tp", "--tp-size", "--vllm-tensor-parallel-size", "--nproc-per-node"),
    ("--pipeline-parallel-size", "-pp", "--pp-size"),
    ("--data-parallel-size", "-dp", "--dp", "--dp-size"),
)
# The farm maps the cards itself; the rest describe the reporter's host.
_OF_THE_HOST = re.compile(r"(?i)\w*(?:VISIBLE_DEVICES|_proxy|SOCKET_IFNAME|IB_HCA|HOST_IP|_ENDPOINT)$|PATH$|HOME$")
_UNFILLED = re.compile(
    r"'[^']*'|(\$\{?[A-Za-z_]\w*\}?|(?<![^\s=/])(?:<[A-Za-z][\w ./-]*>|\[[A-Za-z]+\]|\.\.\.)(?![^\s/]))"
)
# In words that are joined by NUL. One option may give several keys.
_KEY_OPTION = re.compile(rf"\0--(?:api[-_]key|hf[-_]token)(?:=|\0(?!-))[^\0]*(?:\0['\"]?{REDACTED}['\"]?(?![^\0]))*")


class Launch:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._mounts = Mounts()
        self._words = list(reading.launch.words) if reading.launch else []
        self.assumed: list[str] = []
        self.lacking: dict[str, str] = {}  # a question's name -> what it is about
        self.files: dict[str, str] = {}
        self.needs_network = False
        self.ready = self._ready()
        self._client = self._place_scripts()
        self.command = self._command()
        self.env = self._env()
        self.probes = [self._probe()] if self.ready else []
        self.assets = self._mounts.assets
        self._account_for_assets()

    def _ready(self) -> str | None:
        program = self._reading.launch.program if self._reading.launch else None
        if not program or not program.port:
            return None
        port = option(self._words, "--port", "--server-port", *["-p"] * ("xinference" in self._words[0])) or ""
        is_port = re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) < 65536
        return f"http://127.0.0.1:{port if is_port else program.port}{program.health}"

    def _place_scripts(self) -> str | None:
        """Saves each script, and returns the name of the one that is a client of the server."""
        scripts = self._reading.scripts
        wanted = next((word for word in self._words if word.endswith((".py", ".sh"))), None) if not self.ready else None
        own = next((script for script in scripts if not script.is_client), None)
        if not own and scripts and "client" in (wanted or "").rpartition("/")[2].lower():
            own = scripts[0]
            self.assumed.append("The client fails by itself; the report gives no command for its server.")
        names = {script: f"reproduce{f'_{n}' * (n > 1)}.py" for n, script in enumerate(scripts, 1)}
        if own and wanted and wanted.endswith(".py"):
            names[own] = re.sub(r"[^\w.-]", "_", wanted.rpartition("/")[2]).lstrip(".-")[-100:]
            self._words[self._words.index(wanted)] = names[own]
            self._run_script(own, f"{names[own]} is the script on line {own.line} of the report.")
        elif own and not self._words:
            self._words = ["python", names[own]]
            self._run_script(own, f"The launch runs the script on line {own.line}; the report gives no command.")
        elif wanted:
            self.lacking["script"] = wanted
        self.files = {name: script.source for script, name in names.items()}
        return next((name for script, name in names.items() if script.is_client), None)

    def _run_script(self, script: Script, assumption: str) -> None:
        self.assumed.append(assumption)
        for literal in script.strings:
            if re.fullmatch(r"(?:/[\w.-]+){2,}/?|/models?", literal) and not literal.startswith("/tmp"):
                self._mounts.keep(literal)
            elif is_hub_name(literal) and re.search(r"[A-Z\d]", literal) and not self.needs_network:
                self.needs_network = True
                self.assumed.append(
                    f"The script downloads {literal}, so it asks for a network; an asset would spare that."
                )

    def _command(self) -> str | None:
        if not self._words:
            self.lacking["command"] = ""
            return None
        if self._reading.launch:
            self._account_for(self._reading.launch)
        words = self._on_loopback(self._mounts.in_command(self._without_keys([self._program(), *self._words[1:]])))
        command = " ".join(words)
        if unfilled := [found[1] for found in _UNFILLED.finditer(command) if found[1]]:
            self.lacking["values"] = ", ".join(dict.fromkeys(unfilled))[:200]
        if option(words, "-hf", "--hf-repo", "-mu", "--model-url"):
            self.needs_network = True
            self.assumed.append("The launch downloads its model, so it asks for a network; an asset would spare that.")
        if (option(words, "--nnodes") or "1") != "1":
            self.lacking["one machine"] = ""
        return command

    def _account_for(self, launch: Command) -> None:
        line = launch.line.number
        if launch.entrypoint:
            self.assumed.append(f"The image's entry point is `{launch.entrypoint}`; the report gives its arguments.")
        if launch.works:
            self.assumed.append(f"The command on line {line} is the one that fails, though it is shown as working.")
        elif any(each.program == launch.program and each.words != launch.words for each in self._reading.commands):
            self.assumed.append(f"Of the report's launch commands, that on line {line} is the one that fails.")
        if launch.is_one_of_steps:
            self.assumed.append(f"The other shell steps around the command on line {line} do not matter.")
        if not launch.is_whole:
            self.lacking["whole command"] = ""

    def _program(self) -> str:
        """A path to the reporter's own build or virtualenv means nothing in the image."""
        written = self._words[0]
        name = re.sub(rf"^{FOLDER}|\.exe$", "", written)
        if name == written or not self._reading.launch or not self._reading.launch.program:
            return written
        if self._reading.launch.container:
            return written
        self.assumed.append(f"{name} is on the image's PATH; the reporter ran {written}.")
        return name

    def _without_keys(self, words: list[str]) -> list[str]:
        """The keys themselves are gone, and a server that wants one would refuse the probes."""
        kept = _KEY_OPTION.sub("", "\0".join(words)).split("\0")
        if kept != words:
            self.assumed.append("The launch needs no key; the reporter's option for one is left out.")
        return kept

    def _on_loopback(self, words: list[str]) -> list[str]:
        host = option(words, "--host", "-H")
        if not self.ready or host in (None, "", "0.0.0.0", "127.0.0.1", "localhost", "::"):
            return words
        self.assumed.append("The server listens on 127.0.0.1, in place of the reporter's own address.")
        return re.sub(r"(\0--host|\0-H)[\0=][^\0]*", "\\1\000127.0.0.1", "\0".join(words)).split("\0")

    def _env(self) -> dict[str, str]:
        given = self._reading.facts.env
        left = [name for name, value in given.items() if _OF_THE_HOST.match(name) or re.search(r"^[/~]|\$", value)]
        if left:
            self.assumed.append(f"Left out, as they describe the reporter's host: {', '.join(left)}.")
        return {name: value for name, value in given.items() if name not in left}

    def _probe(self) -> dict[str, Any]:
        failure, request = self._reading.facts.failure, find_request(self._reading.page)
        judges_reply = failure is not None and failure.kind == "wrong-output"
        if request and not judges_reply:
            model = request["json"].get("model")
            is_moved = (
                isinstance(model, str)
                and model in self._mounts.moved
                and not option(self._words, "--served-model-name")
            )
            return {**request, "json": {**request["json"], "model": self._mounts.moved[model]}} if is_moved else request
        if self._client and not judges_reply:
            self.assumed.append(f"The request is {self._client}, a script from the report.")
            return {"run": f"python {self._client}"}
        if request and (chat := as_chat(request)):
            return chat
        return self._plain_chat()

    def _plain_chat(self) -> dict[str, Any]:
        prompt = find_prompt(self._reading.page)
        adapter = re.match(r"([\w.-]+)=", option(self._words, "--lora-modules") or "")
        if prompt is None:
            self.assumed.append(
                f"The request is one chat turn{' with the adapter' * bool(adapter)}; the report shows none."
            )
            self.lacking["request"] = ""
        if "xinference" in self._words[0]:
            self.lacking["model launch"] = ""
        greeting = "你好，你是谁？" if self._reading.facts.language == "zh" else "Hello, who are you?"
        return {"chat": prompt or greeting, **({"model": adapter[1]} if adapter else {})}

    def _account_for_assets(self) -> None:
        for written, point in self._mounts.moved.items():
            self.assumed.append(f"{point} stands for the reporter's {written}.")
        if names := [address[5:] for address in self.assets.values() if address.startswith("pool:")]:
            self.assumed.append(f"The pool's `assets` hold copies of the reporter's files as {', '.join(names)}.")

    @property
    def cards(self) -> int | None:
        """How many the launch says that it uses."""
        in_script = re.search(r"(?:tensor_parallel|tp)_size ?= ?(\d{1,2})\b", "".join(self.files.values()))
        sizes = [option(self._words, *names) or "" for names in _PARALLELISM]
        tensor, pipeline, data = (int(size) if re.fullmatch("[1-9][0-9]?", size) else 0 for size in sizes)
        if "--enable-dp-attention" in self._words:  # SGLang then splits the tensor-parallel cards, and adds none
            data = 0
        if tensor or pipeline or data:
            return min(1024, (tensor or 1) * (pipeline or 1) * (data or 1))
        return int(in_script[1]) or None if in_script else None
