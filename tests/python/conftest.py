import os
import sys

import pytest
import torch  # Before Paddle, or their two OpenMP runtimes deadlock.

pytest_plugins = ["pytester"]
# Unless this package is out of its reach, importing OpenVINO reports that over the network.
sys.modules["openvino_telemetry"] = None
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run trained models, large inputs and the packages")
    parser.addoption("--cuda", action="store_true", help="also run the tests that need a CUDA device")
    parser.addoption("--paddlefx-python", metavar="PATH", help="also run paddlefx, in this interpreter's environment")


def pytest_collection_modifyitems(config, items):
    """Tests that were not asked for are deselected, and counted as such. Nothing skips."""
    unwanted = {
        marker
        for marker, option in (("slow", "slow"), ("cuda", "cuda"), ("paddlefx", "paddlefx_python"))
        if not config.getoption(option)
    }
    left_out = [item for item in items if any(item.get_closest_marker(marker) for marker in unwanted)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def _own_directory_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
