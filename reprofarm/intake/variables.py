"""The environment variables that the reporter set, as against those that a log advises or that cure the bug."""

import re
from collections.abc import Iterator, Sequence

from reprofarm.intake.claims import MEASURED, STATED, Claim, is_aside, says_it_works
from reprofarm.intake.commands import Command
from reprofarm.intake.page import Hit, Page
from reprofarm.intake.shell import ASSIGNMENT, expanded, unquoted
from reprofarm.redaction import REDACTED
from reprofarm.secret_forms.words import kind_of_name

_VALUE = r"""("[^"\n]*"|'[^'\n]*'|[^\s'"`;\\\u3001-\u9fff]*)"""
_NAME = r"([A-Z][A-Z0-9]*_[A-Za-z0-9_]+)"
# The families that steer an inference stack. Others count only when exported, or given to the launch.
_STEERING = re.compile(
    r"(?:VLLM|SGLANG|SGL|HIP|HSA|ROCR|ROCM|ROCBLAS|NCCL|RCCL|GLOO|CUDA|PYTORCH|TORCH\w*|TRITON|AITER|GGML|LLAMA|OMP|GPU"
    r"|XINFERENCE|AMD|MIOPEN|HF|RAY|FLASH|SAFETENSORS|LMCACHE|UCX|HIPBLASLT)_"
)
# In a dump of the environment, these come from the image, or from vLLM itself.
_NOT_THE_REPORTERS = re.compile(
    r"CUDA_(?:MODULE_LOADING|VERSION|HOME|PATH)|NCCL_(?:CUMEM_ENABLE|VERSION)|PYTORCH_(?:NVML|ROCM_ARCH|VERSION|BUILD|HOME)"
    r"|TORCHINDUCTOR_(?:COMPILE_THREADS|CACHE_DIR)|VLLM_USAGE_SOURCE|TORCH_CUDA_ARCH_LIST|ROCM_(?:PATH|HOME)|CUDA_DRIVER"
    r"|VLLM_WORKER_MULTIPROC_METHOD|TORCH_(?:ALLOW_TF32|CUDNN)|PYTORCH_TEST|CUDA_CACHE|VLLM_ENABLE_CUDA_COMPAT"
)
_BUILD_TIME = re.compile(r"HIPCXX|HIP_PATH|CMAKE_|MAX_JOBS|(?:AMD)?GPU_(?:TARGETS|ARCHS)|PYTORCH_ROCM_ARCH|VLLM_TARGET")


def shell_variables(page: Page) -> dict[str, str]:
    """Those that a script defines on lines of their own, for its commands to use."""
    variables: dict[str, str] = {}
    for hit in page.find(rf"^ *(?:export +)?([A-Za-z_]\w*)={_VALUE} *(?:#.*)?$"):
        value = re.sub(r"^\$\{\w+:-(.*)\}$", r"\1", unquoted(expanded(hit.match[2], variables)))
        variables.setdefault(hit.match[1], value)
    return variables


def find_env(page: Page, commands: Sequence[Command], launch: Command | None) -> dict[str, Claim]:
    env = dict(_set_apart(page, {row for command in commands if command.env for row in command.rows}))
    around = [each for each in commands if each.container and not each.words and not each.works][:1]
    for command in (*around, *([launch] if launch else [])):
        for setting in filter(None, map(ASSIGNMENT.fullmatch, command.env)):
            env[setting[1]] = Claim(setting[2], command.line, MEASURED)
    return {name: claim for name, claim in env.items() if not _is_secret(name, claim.value)}


def _is_secret(name: str, value: str) -> bool:
    """A placeholder such as `<your token>` counts too, as it would be of no use in a run."""
    return REDACTED in value or (kind_of_name(name) == "secret" and not value.isdigit())


def _set_apart(page: Page, command_rows: set[int]) -> Iterator[tuple[str, Claim]]:
    seen = set()
    typed = page.find(rf"(?<![\w$.-])([A-Za-z_]\w*)={_VALUE}")
    in_python = page.find(rf"""os\.environ\[["']{_NAME}["']\] *= *("[^"\n]*"|'[^'\n]*')""")
    for hit in (*typed, *in_python):
        name = hit.match[1]
        is_anothers = hit.row in command_rows and "export " not in hit.before
        if name not in seen and hit.line.voice != "log" and not is_anothers and _is_set(page, hit):
            seen.add(name)
            value = hit.match[2] if hit.match[2][:1] in "'\"" else hit.match[2].rstrip(".,:)*")
            yield name, Claim(unquoted(value), hit.line, STATED)


def _is_set(page: Page, hit: Hit) -> bool:
    name, before = hit.match[1], hit.before
    is_exported = re.search(r"(?:\bexport(?: +\w+=\S*)*|\bENV|^ *set) +$|\$env:$", before) or "environ" in hit.match[0]
    if not is_exported and not (_STEERING.match(name) and hit.match[2]):
        return False
    if _BUILD_TIME.match(name) or (re.match(r" *#", before) and hit.line.block):
        return False
    is_alone = not before.strip(" -*`$>") and not hit.after.strip(" `\\")
    if is_exported or is_alone:
        is_cure = is_aside(hit) or says_it_works(page.lead_in(hit.row))
        return not is_cure and bool(is_exported or not _NOT_THE_REPORTERS.match(name))
    sentence = re.split(r"[.。] ", before)[-1] + " " + re.split(r"[.。](?: |$)", hit.after)[0]
    is_told = re.search(
        r"(?i)\b(?:with|set|setting|using|when|enabl\w+|env\w*)\b|设置|开启|使用|环境变量", before[-60:]
    )
    is_trial = re.search(r"(?i)\b(?:tried|try|trying|even|without|if|also|or|vs)\b|尝试|试过", sentence)
    return bool(is_told) and hit.line.voice == "prose" and not (is_trial or is_aside(hit) or says_it_works(sentence))
