import pytest

from reprofarm.scenario.pins import parse_package_list

LISTS = {
    "pip list": "Package    Version\n---------- -------\nFlash_Attn 2.0.4+das.1\nnumpy      1.26.4  /src/numpy\n",
    "tabs": "flash-attn\t2.0.4+das.1\nnumpy\t1.26.4",
    "freeze": "# note\n-e git+https://example.org/x.git\nflash.attn==2.0.4+das.1\nnumpy==1.26.4 ; os_name=='posix'",
    "wheel": "flash-attn @ file:///w/flash_attn-2.0.4%2Bdas.1-cp310-cp310-linux_x86_64.whl#sha256=0f\nnumpy==1.26.4",
    "json": 'WARNING\n[{"name": "flash_attn", "version": "2.0.4+das.1"},\n{\n"version": "1.26.4", "name": "numpy"}]',
    "conda": "# Name Version Build\n_mutex 0.1 main\nflash-attn 2.0.4+das.1 pypi_0 pypi\nnumpy 1.26.4 py310h5f9d8c6_0",
    "conda export": "python=3.10.14=h955ad1f_1\nflash-attn=2.0.4+das.1=pypi_0\nnumpy=1.26.4=py310_0",
    "markdown": "| 包 | 版本 |\n|---|:-:|\n| flash\\_attn | `2.0.4+das.1` | 厂商 |\n| **numpy** | 1.26.4 |",
    "collect_env": "Python version: 3.10.12\n[pip3] flash-attn==2.0.4+das.1\n[conda] numpy   1.26.4   pypi_0   pypi",
    "quoted": "> flash-attn 2.0.4+das.1\n- numpy==1.26.4  # pinned",
}
NOISE = """
```
(base) root@host:~# pip list
[notice] A new release of pip is available: 23.0 -> 24.0
Step 3
Python 3.10.12
took 1.5 seconds
torch>=2.0
12 3.4
我的环境如下
"""


@pytest.mark.parametrize("form", LISTS)
def test_each_form_is_read_among_noise(form):
    assert parse_package_list(NOISE + LISTS[form] + NOISE) == {"flash-attn": "2.0.4+das.1", "numpy": "1.26.4"}


@pytest.mark.parametrize("version", ["3.10", "2.9.0.post0", "1!2.0rc1", "0.6.3.dev12+g1a2b.d20240101", "20231228"])
def test_versions_keep_their_spelling(version):
    assert parse_package_list(f"thing {version}") == {"thing": version}


def test_a_bare_number_is_a_version_in_a_table_and_not_in_prose():
    assert parse_package_list("Step 3\npyicu      2\nsix==1") == {"pyicu": "2", "six": "1"}
