"""The only outcomes of our parsers are a result and a `CalibkitError`. HYPOTHESIS_PROFILE=long runs them at length."""

import copy
import gzip
import json
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from making import TINY, graph, picture, write, write_har, write_tar, yolo_heads
from test_explain import ROWS
from test_nms import CONFIG, SCRIPT

import calibkit

GRAPH = graph([(64, 64, 3)], yolo_heads(2, (64, 64)))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(-1, 70) | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=5,
)
ARGUMENTS = st.sampled_from(
    """[0,0,0] [255,255,255] [1] [] [[1]] [48,64] [47,1e9] 0 -1 2.5 1e999 'a.json' "" {*} input_layer1 net/input_layer9
    conv42 bgr_to_rgb nv12_to_rgb yuy2_to_rgb finetune calibration yolov8 emulator_support=True resize_shapes=[33,35]
    resize_shapes=x dataset_size=0 dataset_size=[1] calibset_size=1 optimization_level=3 policy=enabled classes=x
    config_path=[1] meta_arch=yolov5 image_dims=[1] mean=1""".split()  # noqa: SIM905
)
COMMANDS = st.sampled_from(
    """normalization resize resize_input input_conversion format_conversion yuv_to_rgb nms_postprocess
    change_output_activation model_optimization_config model_optimization_flavor
    post_quantization_optimization""".split()  # noqa: SIM905
)


@st.composite
def mutated(draw, document):
    """The document with up to three values replaced or removed, at any depth."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 3))):
        node = document
        while node:
            key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
            if isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 4)):
                node = node[key]
            elif draw(st.integers(0, 4)):
                node[key] = draw(VALUES)
                break
            else:
                del node[key]
                break
    return document


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.sampled_from([0, 1, 1, 5, 10**6]))] = draw(
            st.binary(max_size=3) | st.sampled_from([b"[", b"*a", b"!!int ", b"\n"])
        )
    return bytes(data)


def survives(function, *arguments, **keywords):
    """Raises whatever is not a `CalibkitError`."""
    with suppress(calibkit.CalibkitError):
        assert function(*arguments, **keywords) is not None


@given(
    st.lists(
        st.builds(lambda name, arguments: f"{name}({', '.join(arguments)})", COMMANDS, st.lists(ARGUMENTS, max_size=3)),
        max_size=3,
    )
)
def test_well_formed_scripts(lines):
    har = write_har("m.har", GRAPH)
    survives(
        calibkit.build, [picture(0)], model=har, resize="crop", classes=2, script=write("s.alls", "\n".join(lines))
    )


@given(damaged(SCRIPT.encode()) | st.text("()[]{},='\"#\n ab1", max_size=30))
def test_damaged_scripts(data):
    survives(calibkit.inspect, write_har("m.har", GRAPH), script=write("s.alls", data))


@given(mutated(GRAPH))
def test_graphs(hn):
    survives(calibkit.inspect, write("m.hn", json.dumps(hn)))
    survives(calibkit.inspect, write_har("m.har", hn, script=SCRIPT, nms=CONFIG))


@given(mutated(CONFIG))
def test_nms_configs(config):
    survives(calibkit.inspect, write_har("m.har", GRAPH, script=SCRIPT, nms=config))


@given(st.data(), st.sampled_from(["w", "w:gz", "w:xz"]))
def test_hars(data, mode):
    metadata = data.draw(
        mutated({"state": "quantized_model", "hn": "a.hn", "params_translated": "a.npz", "model_script": "a.alls"})
    )
    members = {"a.hn": json.dumps(GRAPH), "a.npz": "PK", "a.alls": "", "a.metadata.json": json.dumps(metadata)}
    har = write_tar("m.har", {name: text.encode() for name, text in members.items()}, mode)
    survives(calibkit.inspect, har)
    fixed = write_har("m.har", GRAPH, mode=mode).read_bytes()
    survives(calibkit.inspect, write("m.har", data.draw(damaged(fixed[:500])) + fixed[500:]))


PRESET = {"name": "a", "size": [32, 40], "resize": "crop", "short_side": 48, "mean": [1, 2, 3], "std": 2, "pad": 1}
PRESET |= {"on_chip": ["input_conversion(bgr_to_rgb)"], "channels": "bgr", "networks": [{"names": ["b"], "size": 8}]}
DATASET = {"path": ".", "train": ["photos"], "names": {0: "a"}, "nc": 1}


@given(mutated(PRESET).map(yaml.safe_dump) | damaged(yaml.safe_dump(PRESET).encode()))
def test_presets(text):
    survives(calibkit.build, [picture(0)], preset=write("p.yaml", text))


@given(mutated(DATASET).map(yaml.safe_dump) | damaged(yaml.safe_dump(DATASET).encode()))
def test_data_yaml(photos, text):
    """In an archive, so that no path can lead to other folders of this machine."""
    members = {
        "data.yaml": text if isinstance(text, bytes) else text.encode(),
        "photos/a.png": (photos / "0000.png").read_bytes(),
    }
    survives(calibkit.build, write_tar("d.tar", members), **TINY)


COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 2, "name": "cat"}]}
COCO |= {"annotations": [{"image_id": 1, "category_id": 2}]}


@given(mutated(COCO), damaged(b"# photos\na.png\n"), damaged(b"0 0.5 0.5 0.1 0.1\n"))
def test_coco_files_lists_and_labels(photos, coco, listing, labels):
    members = {"a.png": (photos / "0000.png").read_bytes(), "a.txt": labels}
    for index in (
        {"_annotations.coco.json": json.dumps(coco).encode()},
        {"data.yaml": b"train: list.txt", "list.txt": listing},
    ):
        survives(calibkit.build, write_tar("d.tar", members | index), **TINY)


@pytest.fixture
def stored(photos):
    calibkit.build(photos, **TINY, std=255, normalize="host", count=2, format="npy,images", out="set")
    return json.loads(Path("set/manifest.json").read_text())


@given(st.data())
def test_manifests(stored, data):
    write("set/manifest.json", json.dumps(data.draw(mutated(stored))))
    for name in ("set", "set/images"):
        survives(lambda name=name: calibkit.load(name)[:])
        survives(calibkit.check, name)


@given(st.sampled_from(ROWS).flatmap(lambda row: damaged(row[0].encode())) | st.binary())
def test_logs(data):
    survives(calibkit.explain, write("a.log", data))


def bomb_har():
    info = tarfile.TarInfo("a.hn")
    info.size = 7 << 30
    return write("bomb.har", gzip.compress(info.tobuf() + bytes(1 << 20)))


def long_name_har():
    info = tarfile.TarInfo("././@LongLink")
    info.size, info.type = 3 << 30, tarfile.GNUTYPE_LONGNAME
    return write("name.har", gzip.compress(info.tobuf()) + gzip.compress(bytes(1 << 24)) * 200)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)) + "train: *a59\n"
BEYOND_LIMITS = {
    "aliases": lambda: ["build", write("data.yaml", LAUGHS), "--preset", "yolov8s"],
    "a loop of aliases": lambda: ["presets", write("p.yaml", "size: &a [*a]")],
    "deep yaml": lambda: ["presets", write("p.yaml", "size: " + "[" * 900)],
    "deep json": lambda: ["inspect", write("m.hn", "[" * 1_000_000)],
    "a long script": lambda: ["inspect", write_har("m.har", GRAPH), "--script", write("s.alls", "a()\n" * 1_000_000)],
    "a har member": lambda: ["inspect", bomb_har()],
    "a tar header": lambda: ["inspect", long_name_har()],
    "a tar member": lambda: ["build", bomb_har().rename("bomb.tgz"), "--preset", "yolov8s"],
    "a huge input": lambda: ["inspect", write_har("m.har", graph([(90_000, 90_000, 3)]))],
}


@pytest.mark.parametrize("case", BEYOND_LIMITS)
def test_input_beyond_a_limit_is_refused_under_a_cap_on_memory_and_time(case):
    capped = ["sh", "-c", 'ulimit -d 1000000; ulimit -t 10; exec "$@"', "sh", sys.executable, "-m", "calibkit"]
    result = subprocess.run([*capped, *map(str, BEYOND_LIMITS[case]())], capture_output=True, text=True)
    assert result.returncode == 2
    assert "limit" in result.stderr or "nested too deeply" in result.stderr
