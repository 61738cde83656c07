"""`capture` knows a card as soon as vendors.py lists it."""

import json
import subprocess
import sys

from tests.temp_workspace import ROOT

WITH_A_NEW_CARD = """
from msgspec.structs import replace
from reprofarm import vendors
hygon = replace(vendors.HYGON, products=(*vendors.HYGON.products, vendors.Product("Q200", (0x6410,))))
vendors.VENDORS = (vendors.AMD, hygon, vendors.NVIDIA)
from reprofarm.cli.program import main
main()
"""


def test_a_listed_product_is_recognised_in_any_case(workspace):
    report = workspace.write("report.txt", "在 q200 上运行 python run.py 报错\nRuntimeError: no kernel image\n")
    command = [sys.executable, "-c", WITH_A_NEW_CARD, "capture", report, "--preview", "--json"]
    facts = json.loads(subprocess.check_output(command, cwd=ROOT))["facts"]
    assert (facts["gpu"], facts["vendor"]) == ("Q200", "hygon")
