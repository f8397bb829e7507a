"""The kernels on hardware other than this machine's."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import pytest
import torch

from index.search import Index

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86 CPUs")

ASSEMBLY = """
from index.kernels import scan_cpu
from index.kernels import selection
for kernel in (scan_cpu._fill_plan, selection._select):
    print(kernel.inspect_asm(kernel.signatures[0]))
"""
SEARCH = """
from index.where import Where
from index.search import Index
from tests.index.conftest import _check as check, _make_rows as make_rows
for size in (2, 8, 16, 32):
    rows = make_rows(9000, size)
    for where in (Where(), Where(any_of=((0, 120),), ranges=((0, 20, 60),), not_group=1)):
        check(Index.of(rows), rows, rows.codes[0], 200, where)
"""
PTX = """
import sys
sys.modules["faiss"] = None
import triton
from triton.backends.compiler import GPUTarget
from index.kernels.scan_gpu import _block_minima
signature = dict(zip(_block_minima.arg_names, ["*i32"] * 3 + ["*u8"] + ["i32"] * 3 + ["constexpr"] * 4))
constants = {"WORDS": 4, "MASKED": True, "BLOCK": 512, "MOST": 255}
source = triton.compiler.ASTSource(_block_minima, signature, constants)
print(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"])
"""


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@x86
def test_the_scan_is_right_and_vectorised_with_avx2_alone(tmp_path):
    if not llvmlite.binding.get_host_cpu_features()["avx2"]:
        pytest.skip("this CPU has no AVX2")
    assembly = run(ASSEMBLY + SEARCH, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))
    assert "vpshufb" in assembly
    assert "%ymm" in assembly
    assert "%zmm" not in assembly


@x86
def test_the_scan_compiles_to_avx512_popcounts_and_adders(tmp_path):
    assembly = run(ASSEMBLY, NUMBA_CPU_NAME="icelake-server", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))
    assert "vpopcntq" in assembly
    assert any("vpternlog" in line and "%zmm" in line for line in assembly.splitlines())


def test_the_gpu_kernel_compiles_to_popcounts_without_faiss(tmp_path):
    pytest.importorskip("triton")
    assert "popc.b32" in run(PTX, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_for_a_gpu_without_one_is_a_clear_error(make_rows, monkeypatch):
    pytest.importorskip("index.kernels.scan_gpu")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        Index.of(make_rows(5), "cuda")
