"""The table of failures that are not Python exceptions, with one entry for each way that one is logged.

To recognise a new failure, add an entry to `FORMS`, and a line of it to `tests/logs/form-samples.txt`. A sample of
several lines goes into `tests/logs/fixtures/`.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Form(NamedTuple):
    """One way in which a failure appears on a line of a log."""

    kind: str  # "gpu-fault", "signal", "hang" or "other"
    type: str  # for a signal, empty: the pattern's one group names it
    hint: str  # plain text that every such line holds; only those lines are tried
    pattern: str  # `^` is the start of the line, after its prefixes. The message runs from the match to the line's end
    role: str = "cause"  # one of `failures.ROLES`


def _gpu(type: str, hint: str, pattern: str) -> Form:
    return Form("gpu-fault", type, hint, pattern)


def _hang(type: str, hint: str, pattern: str) -> Form:
    return Form("hang", type, hint, pattern)


def _other(type: str, hint: str, pattern: str, role: str = "cause") -> Form:
    return Form("other", type, hint, pattern, role)


def _signal(hint: str, pattern: str) -> Form:
    return Form("signal", "", hint, pattern)


_DEVICE = r"(?:GPU|DCU|HCU)"
_SIGNAL_NAME = r"(SIG[A-Z]{3,4})"
_DESCRIPTIONS = ("Segmentation fault", "Aborted", "Bus error", "Illegal instruction", "Floating point exception")
_SHELL_WORDS = (*_DESCRIPTIONS, "Killed", "段错误", "已杀死")
_ANY_DESCRIPTION = "({}|Floating-point exception|Killed)".format("|".join(_DESCRIPTIONS))
_EXIT_CODE = r"(-\d{1,2}|13\d)\b"  # Python's -N, or a shell's 128+N
_ENDED = r"\b(?:died|dead|failed|exited|exits|terminated|crashed)\b"
# What a shell prints before it says how a job ended.
_SHELL = r"^(?:\S{1,200}: line \d+: +\d+ |\[\d+\][+-]? +(?:\d+ )?|\S{1,200}: 行 \d+[:：] *\d+ )"
_DUMPED = r" ?[(（](?:core dumped|核心已转储)[)）]"

# The first entry that fits a line wins.
FORMS = (
    _hang("Collective timeout", "Watchdog caught", r"Watchdog caught collective operation timeout"),
    _hang("Watchdog timeout", "atchdog timeout", r"^(?:\w+ )?[Ww]atchdog timeout \("),
    _hang("Watchdog timeout", "watchdog got stuck", r"ProcessGroupNCCL's watchdog got stuck"),
    _hang("Engine timeout", "iteration timed out", r"^Engine iteration timed out"),
    _hang("Timeout", "Timeout (", r"^Timeout \(\d+:\d\d:\d\d[.\d]*\)!"),
    _gpu("Memory access fault", "Memory access fault", rf"Memory access fault by {_DEVICE}(?: node|$)"),
    _gpu("Memory access fault", "Memory Fault Error", r"Memory Fault Error \["),
    _gpu("Memory critical error", "Memory critical", r"Memory critical error by agent node"),
    _gpu("HW Exception", "HW Exception", rf"HW Exception by {_DEVICE} node"),
    _gpu("VMFault", "VMFault", r"KERNEL VMFault\b|VMFault HSA QUEUE ANALYSIS|^[> ]*VMFault(?: ?!|$)"),
    _gpu("VMFault", "Invalid address access", r"Invalid address access(?:[:：] ?0x|$)"),
    _gpu("HSA error", "HSA_STATUS_ERROR", r"(?:^|(?:aborting with error|Queue error) ?[:-] ?)HSA_STATUS_ERROR\w*"),
    _gpu("GPU hang", "GPU reset begin", r"(?:amdgpu|hydcu|hycu)\b.{0,60}GPU reset begin"),
    _gpu("GPU hang", "timeout", r"(?:amdgpu|hydcu|hycu)\b.{0,80}(?:qcm fence wait loop|ring \S+) timeout"),
    _gpu("GPU hang", "MES failed", r"MES failed to respond"),
    _gpu("GPU page fault", "page fault", r"(?:amdgpu|hydcu|hycu)\b.{0,80}page fault \(src_id"),
    _gpu(
        "Hardware error", "uncorrectable", r"\b[1-9]\d* uncorrectable hardware errors?|uncorrectable hardware error\("
    ),
    _gpu("Xid", "NVRM: Xid", r"NVRM: Xid \("),
    _gpu("ROCm error", "ROCm error", r"(?:^|(?<= ))ROCm error[:：] ?(?!no error)\w"),
    _gpu(
        "CUDA error", "CUDA error", r"(?:^|(?<=failed )|(?<=exception: ))CUDA error(?:[:：] ?(?!no error)\w| \d+ at )"
    ),
    _gpu("CUDA error", "Failed: C", r"^Failed: C(?:uda|UDA) error \S{1,400}:\d+ '"),  # a widely copied check macro
    _gpu("HIP error", "HIP error", r"(?:^|(?<=exception: ))HIP error[:：] ?(?!no error)\w"),
    _gpu("HIP error", "hipErrorNoBinary", r"(?:^|(?<=\"))hipErrorNoBinaryForGpu: "),
    _gpu("rocBLAS error", "rocBLAS error", r"^rocBLAS error(?:: (?:Cannot read|Could not)| from hip error code)"),
    _gpu("Device assertion", "ssertion", r"Device-side assertion `|block: \[[\d,]+\], thread: \[[\d,]+\] Assertion"),
    _gpu("Vulkan error", "ErrorDeviceLost", r"^vk::\S+ ErrorDeviceLost"),
    _signal("Fatal Python error", rf"Fatal Python error[:：] ?{_ANY_DESCRIPTION}"),
    *(_signal(words, rf"(?:^|{_SHELL})({words})(?: *{_DUMPED})?$") for words in _SHELL_WORDS),
    *(_signal(words, rf"{_SHELL}({words}) ") for words in _SHELL_WORDS),
    _signal("core dumped", rf"(?i:{_ANY_DESCRIPTION}) *{_DUMPED}(?:$|  |`| ?[\u4e00-\u9fff])"),
    _signal("segmentation fault", rf"(?:^zsh: |{_SHELL})(segmentation fault)  "),
    _signal("IOT instruction", rf"(?:^zsh: |{_SHELL})(IOT instruction) "),
    _signal("核心已转储", rf"(段错误|已放弃|已中止|总线错误|非法指令|浮点数例外) *{_DUMPED}"),
    _signal("received by PID", rf"Signal \d+ \({_SIGNAL_NAME}\) received by PID"),  # torchrun
    _signal(") received", rf"^(?:traceback ?: )?Signal \d+ \({_SIGNAL_NAME}\) received"),
    _signal("*** SIG", rf"\*\*\* {_SIGNAL_NAME} (?:\(@0x\w+\) )?received"),  # Ray, glog
    _signal("Caught signal", r"Caught signal (\d+) \("),  # UCX
    _signal("Segfault encountered", r"!+ (Segfault) encountered"),
    _signal("SIG", rf"^{_SIGNAL_NAME}: (?:segmentation violation|abort|bus error|illegal instruction)"),  # Go
    _signal("received signal", rf"(?:^Program|^Thread \d+ .{{1,40}}) received signal {_SIGNAL_NAME}, "),  # gdb
    _signal("Signals.SIG", rf"died with <Signals\.{_SIGNAL_NAME}"),
    _signal("was sent SIG", rf"Worker \(pid:\d+\) was sent {_SIGNAL_NAME}"),  # gunicorn
    _signal("Failed core proc", r"Failed core proc\(s\): \{[^}]{0,200}?: -(\d+)"),
    _signal("Killed process", r"[Oo]ut of memory: (Killed) process \d+"),
    _signal(
        " signal",
        r"(?i:(?:terminated|killed|died|exited|crashed) (?:with|by|on|from|due to) signal):? "
        r"(\d+|SIG[A-Z]+|Segmentation fault|Aborted|Bus error|Killed)",
    ),
    _signal("xitcode", rf"^exitcode +: {_EXIT_CODE}"),  # torchrun's summary
    *(_signal(hint, rf"(?i){_ENDED}.{{0,60}}?exit ?code ?[:=]? ?{_EXIT_CODE}") for hint in ("xit code", "xitcode")),
    _signal("with code", rf"\b(?:died|exited) with code:? {_EXIT_CODE}"),  # docker compose
    _signal("return code", rf"\b(?:died|exited|exits) with return code ?[:=]? ?{_EXIT_CODE}"),  # DeepSpeed
    _other("GGML_ASSERT", "GGML_ASSERT", r"(?:^|(?<=\d: ))GGML_ASSERT(?:\(.{1,400}\) failed|: )"),
    _other("GGML_ABORT", "ggml", r"^\S{0,300}ggml\S{0,80}:\d+: (?:ROCm|CUDA|HIP) error$", "wrapper"),
    _other("GGML_ABORT", ": fatal error", r"^\S{0,300}\.(?:cpp|cu|cuh|c):\d+: fatal error$"),
    _other("C++ exception", "terminate called", r"^terminate called after throwing an instance of"),
    _other("C++ terminate", "terminate called", r"^terminate called (?:without|recursively)", "wrapper"),
    _other("Assertion", "Assertion `", r"Assertion `.{1,600}' failed"),
    _other("Check failed", "Check failed: ", r"^(?:\S{1,200}:\d+: +)?Check failed: "),
    _other("Fatal Python error", "Fatal Python error", r"^Fatal Python error: \w"),
    _other("LLVM error", "LLVM ERROR", r"^LLVM ERROR: "),
    _other("Rust panic", "panicked at", r"^thread '.{1,80}' (?:\(\d+\) )?panicked at"),
    _other("Heap corruption", "double free", r"^(?:free\(\): )?double free (?:or corruption|detected)"),
    _other("Heap corruption", "(): invalid", r"^(?:free|malloc|realloc|munmap_chunk)\(\): invalid"),
    _other("Heap corruption", "corrupted ", r"^(?:malloc\(\): )?corrupted (?:size|top|double-linked)"),
    _other("Linker error", "error while loading shared", r"error while loading shared libraries: "),
    _other("Linker error", "symbol lookup error", r"symbol lookup error: "),
    _other("Linker error", "(required by", r"version `[\w.]+' not found \(required by"),
    _other("Linker error", "undefined reference", r"undefined reference to ", "clue"),
    _other("Linker error", "ld: ", r"^\S{0,80}\bl?ld: (?:error: |cannot find )", "clue"),
    _other("Compiler error", "error: ", r"^\S{1,300}\.\w{1,3}\"?:\d+:\d+\)?: (?:fatal )?error: ", "clue"),
    _other("Allocation failed", "Malloc failed", r"(?:cuda|hip)Malloc failed: "),
    _other("Model load error", "error loading model", r"(?<=: )error loading model(?: \w+)?: "),
    _other(
        "Bind error", "attempting to bind", r"(?:\[Errno \d+\] )?error while attempting to bind on address"
    ),  # uvicorn
    _other("Bind error", "n't bind", r"couldn't bind (?:HTTP|to) server socket"),  # llama.cpp
    _other("Bind error", ": bind: ", r"listen tcp \S{1,100}: bind: "),  # Go
    _other("Bind error", "Connection in use", r"^Connection in use: \("),  # gunicorn
    _other("Bind error", "is in use by another", r"^Port \d+ is in use by another program"),  # Flask
    _other("Usage error", ": error: ", r"^[\w.-]{1,60}(?: \w+)?: error: (?:unrecognized|argument|the following)"),
    _other(
        "Command not found", "not found", r"^\S{1,200}: (?:(?:line )?\d+: )?\S+: (?:command )?not found$", "handled"
    ),
    _other("Module not found", ": No module named", r"^\S{0,200}python[\d.]*: No module named"),
    _other("Script not found", "can't open file", r"^\S{0,200}python[\d.]*: can't open file"),
    _other("Worker died", "died unexpectedly", r"^(?:Worker|Engine core) proc \S+ died unexpectedly", "wrapper"),
    _other("Worker died", "A worker died", r"^A worker died or was killed", "wrapper"),
)

# SIGTERM, SIGINT, SIGHUP, SIGQUIT and SIGPIPE only ask a process to stop, so they are not here.
_FATAL_SIGNALS = {
    "SIGILL": ("4", "illegal instruction", "非法指令"),
    "SIGTRAP": ("5",),
    "SIGABRT": ("6", "aborted", "iot instruction", "已放弃", "已中止"),
    "SIGBUS": ("7", "bus error", "总线错误"),
    "SIGFPE": ("8", "floating point exception", "floating-point exception", "浮点数例外"),
    "SIGKILL": ("9", "killed", "已杀死"),
    "SIGSEGV": ("11", "segmentation fault", "segfault", "段错误"),
    "SIGSYS": ("31",),
}
_SIGNAL_NAMES = {alias: name for name, aliases in _FATAL_SIGNALS.items() for alias in (name.lower(), *aliases)}

# After one of these words, a failure is only mentioned: it is a possibility, or did not happen.
ADVICE = re.compile(
    r"(?i)\b(?:if|may|might|can cause|could cause|avoids?|prevents?|in case|such as|e\.g|for example|hint|tip|note"
    r"|known|expect(?:ed|ing|s)?|(?<!: )no|without|warn|\w*warning|work ?around|ignor\w+|fix(?:es|ed)?)\b"
    r"|如果|若|避免|可能|警告"
)


def fatal_signal(spelling: str) -> str | None:
    """Returns the name of a fatal signal, given its name, number, description or exit code, or else None."""
    if spelling.isdigit() and len(spelling) == 3:
        spelling = str(int(spelling) - 128)
    return _SIGNAL_NAMES.get(spelling.lstrip("-").lower())
