"""Compiler logs as they are pasted. The logs are made up around the reported messages."""

import io
import sys
import textwrap

import pytest
from making import ROOT, write

import calibkit

HEALTHY = """\
E external/local_xla/xla/stream_executor/cuda/cuda_dnn.cc:9261] Unable to register cuDNN factory
[info] ParsedPerformanceParam command, setting optimization_level(max=2)
[info] Using dataset with 64 entries for calibration
[info] Adding yolov8_nms_postprocess on a GPU with compute capability 12.0
[info] Successful Mapping (allocation time: 4m 2s)
"""
TRACE = """ValueError: Exception encountered when calling layer "yolov8_nms_postprocess" (type HailoPostprocess).
    ValueError: None values not supported.
Call arguments received: inputs=[{}]"""


def trace(classes):
    shapes = [(side, channels) for side in (80, 40, 20) for channels in (64, classes)]
    return TRACE.format(", ".join(f"'tf.Tensor(shape=(None, {s}, {s}, {c}), dtype=float32)'" for s, c in shapes))


ROWS = [
    (
        "BadInputsShape: Data shape (3, 640, 640) for layer m/input_layer1 "
        "doesn't match network's input shape (640, 640, 3)",
        "yes",
        "transpose",
    ),
    ("ValueError: Couldn't detect CalibrationDataType", "yes", "np.stack"),
    (
        "Reducing optimization level to 1 (the accuracy won't be optimized) "
        "because there's less data than the recommended amount (1024)",
        "yes",
        "not copies",
    ),
    (
        "Reducing optimization level to 0 (the accuracy won't be optimized) because there's no available GPU",
        "no",
        "GPU",
    ),
    ("Dataset didn't have enough data for dataset_size of 1024", "yes", "dataset_size"),
    ("The expected calibration set should be [0, 255] when using an in-net normalization layer", "yes", "raw"),
    (
        "The calibration set seems to not be normalized, because the values range is [(0.0, 1.0), (0.0, 1.0)]",
        "maybe",
        "same way",
    ),
    (
        "The calibration set seems to not be normalized, because the values range is [(0.0, 255.0)]",
        "maybe",
        "raw pixels",
    ),
    ("NegativeSlopeExponentNonFixable: Quantization failed in layer m/conv42", "maybe", "silent"),
    (trace(1), "no", "--classes 1"),
    (trace(64), "no", "--classes 64"),
    (
        "no kernel binaries for compute capability 12.0.\nfailed with 'CUDA_ERROR_INVALID_HANDLE'",
        "no",
        "CUDA_VISIBLE_DEVICES",
    ),
    ("libdevice not found at ./libdevice.10.bc", "no", "XLA_FLAGS"),
    ("[error] BackendAllocatorException: Compilation failed with unexpected crash", "no", "Drop --performance"),
    ("PermissionError: [Errno 13] Permission denied: '/tmp/reflection.alls'", "no", "Remove"),
    ("[error] Mapping Failed (allocation time: 3s)\nNo format for fc1 -> conv50", "no", "No public fix"),
]
PASTINGS = {
    "plain": lambda text: text,
    "forum": lambda text: textwrap.indent(text.replace("'", "\u2019").replace("->", "\u2192"), "> "),
    "colour": lambda text: text.replace(" ", " \x1b[1;31m").replace("\n", "\x1b[0m\r\n"),
    "wrapped": lambda text: "\n".join(text[at : at + 37] for at in range(0, len(text), 37)),
}


@pytest.mark.parametrize("pasted", PASTINGS)
@pytest.mark.parametrize(("message", "at_fault", "fix"), ROWS, ids=[row[2] for row in ROWS])
def test_each_known_message_is_explained(message, at_fault, fix, pasted):
    (found,) = calibkit.explain(PASTINGS[pasted](HEALTHY + message + "\n")).findings
    assert (found.data_at_fault, fix in found.fix) == (at_fault, True)
    assert f"`{found.code}`" in (ROOT / "docs/troubleshooting.md").read_text()


def test_a_healthy_log_gets_no_finding(cli):
    result = cli("explain", write("my compile.log", HEALTHY.encode("utf-16")), "--json")
    assert (result.status, result.json) == (0, {"findings": [], "unknown": []})


def test_what_is_not_known_is_said_so(cli, monkeypatch):
    log = b"[error] Compilation failed with unexpected crash\nValueError: None values not supported\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log)))
    result = cli("explain", "-")
    assert result.status == 0
    assert "does not know" in result.out and "unexpected crash" in result.out


@pytest.mark.parametrize(
    "line",
    [
        "AssertionError",
        "2024-05-01 10:00:00,123 - ERROR - a.py:3 - it broke",
        "Aborted (core dumped)",
        "acceleras.utils.acceleras_exceptions.NobodyKnows: it broke",
    ],
)
def test_errors_of_any_form_are_listed_as_unknown(line):
    assert calibkit.explain(f"{HEALTHY}{line}\n").to_dict()["unknown"] == [line]


@pytest.mark.parametrize("span", [r"\[(1e-05, 255.0)\]", "[(np.float32(0.0), np.float32(255.0))]"])
def test_a_raw_range_is_read_however_it_is_printed(span):
    log = f"The calibration set seems to not be normalized, because the values range is {span}"
    assert [found.code for found in calibkit.explain(log).findings] == ["missing-normalization"]


def test_a_trace_that_is_cut_short_gives_no_class_count():
    (found,) = calibkit.explain(TRACE.format("shape=(None, 80, 80, 64), ...") * 2).findings
    assert found.measured is None
