"""Runs the C++ tests of tests/cuda, with the NVRTC that PyTorch installed."""

import concurrent.futures
import os
import re
import subprocess
from pathlib import Path

import nvidia
import pytest

import twinrun

PROGRAM = Path(twinrun.__file__).parents[2] / "tests/cuda_tests"


def run_tests(pattern, shard_count=1):
    library = next(path for root in nvidia.__path__ for path in Path(root).glob("*/lib/libnvrtc.so.*"))

    def run_shard(index):
        variables = {"TWINRUN_NVRTC": str(library), "CUDA_CACHE_PATH": str(Path("cache").absolute())}
        variables |= {"GTEST_TOTAL_SHARDS": str(shard_count), "GTEST_SHARD_INDEX": str(index)}
        command = [PROGRAM, f"--gtest_filter={pattern}", "--gtest_brief=1"]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stdout[:3000] + result.stderr
        return int(re.search(r"PASSED  \] (\d+)", result.stdout)[1])

    with concurrent.futures.ThreadPoolExecutor(shard_count) as pool:
        assert sum(pool.map(run_shard, range(shard_count))) > 0
    assert [path for path in Path("cache").rglob("*") if path.is_file()] == []


def test_kernels_compile_without_a_device():
    run_tests("Compile.*")


@pytest.mark.cuda
def test_device_agrees_with_the_host():
    run_tests("Device.*:DeviceDtype.*", min(len(os.sched_getaffinity(0)), 16))


@pytest.mark.cuda
def test_memory_goes_back_to_the_framework():
    run_tests("DeviceMemory.*")
