"""The ONNX graph is the network, and is never one that is out of date or damaged."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from benchmarks.gpu import differences
from rop_worker.grading.bundle.fetch import backbone_path
from rop_worker.grading.bundle.folder import read_card
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference import graphs
from rop_worker.grading.inference.graphs import NotExported, graph_path, origin_of
from rop_worker.grading.inference.loading import load_networks
from rop_worker.grading.inference.with_onnx import OnnxNetworks
from rop_worker.grading.inference.with_torch import TorchNetworks

CARD = read_card(None)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache of its own, with the backbone and the graph."""
    files = backbone_path(CARD.backbone, None), graph_path(CARD, None)
    folder = tmp_path / "rop-worker"
    folder.mkdir()
    for file in files:
        shutil.copy(file, folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return folder


def test_the_graph_gives_the_grades_of_torch(grader, infant):
    assert isinstance(grader._networks, OnnxNetworks)
    by_torch = Grader(TorchNetworks(grader.card, None, torch.device("cpu")))
    for name in ("retcam_003", "retcam_025", "retcam_061", "neo_001"):
        expected, found = (each.grade(infant(name), name, None).findings for each in (by_torch, grader))
        assert list(differences(expected, found)) == []
        assert found.rop_probability == pytest.approx(expected.rop_probability, abs=2e-4)


def test_a_damaged_graph_is_exported_again_and_then_kept(cache):
    (graph,) = cache.glob("*.onnx")
    with graph.open("r+b") as file:
        file.seek(graph.stat().st_size // 2)
        file.write(b"damage")
    fresh = graph_path(CARD, None)
    written = fresh.stat().st_mtime_ns
    assert b"damage" not in fresh.read_bytes()
    assert graph_path(CARD, None).stat().st_mtime_ns == written
    assert not list(cache.glob(".*"))


def test_other_weights_or_code_need_another_graph_and_other_thresholds_do_not(tmp_path, monkeypatch):
    origin = origin_of(CARD)
    assert origin_of(CARD.model_copy(update={"version": "tuned", "figures": {}})) == origin
    assert origin_of(CARD.model_copy(update={"weights_sha256": "0" * 64})) != origin
    assert origin_of(CARD.model_copy(update={"network": CARD.network.model_copy(update={"depth": 5})})) != origin
    assert {"network.py", "transformer.py", "unet.py", "inputs.py"} <= {source.name for source in graphs._SOURCES}
    (changed := tmp_path / "unet.py").write_text("changed")
    monkeypatch.setattr(graphs, "_SOURCES", (*graphs._SOURCES[1:], changed))
    assert origin_of(CARD) != origin


def test_without_a_graph_torch_grades_and_the_log_says_why(cache, monkeypatch, caplog):
    next(cache.glob("*.onnx")).unlink()
    monkeypatch.setattr(graphs, "EXPORT_SECONDS", 0.01)
    with pytest.raises(NotExported, match="took over"):
        graph_path(CARD, None)
    monkeypatch.setattr("logging.Logger.warning", lambda _, text, *values: caplog.records.append(text % values))
    assert isinstance(load_networks(None, "cpu"), TorchNetworks)
    assert "without an ONNX graph, and the export took over" in caplog.records[-1]


def test_a_graph_that_the_runtime_cannot_load_leaves_it_to_torch(cache):
    (graph,) = cache.glob("*.onnx")
    graph.write_bytes(b"of a later version")
    graph.rename(cache / graphs.file_name(origin_of(CARD), graph))
    assert isinstance(load_networks(None, "cpu"), TorchNetworks)


def test_a_cpu_grades_without_torch_and_without_telemetry(tmp_path, cache):
    code = (
        "import os, sys\n"
        "seen = []\n"
        "def note(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        seen.append(os.environ.get('ORT_DISABLE_TELEMETRY'))\n"
        "sys.addaudithook(note)\n"
        "from rop_worker.grading.grader import Grader\n"
        "Grader.load(device='cpu')\n"
        "print(seen[0], 'torch' in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["1", "False"]
