"""What is a calibration set worth? Scores good choices and the usual mistakes with `calibkit.evaluate`.

    python benchmarks/study.py COCO FACES --yolox A.onnx --face B.onnx --resnet C.onnx --face-detector D.onnx

COCO has images/train, images/val and YOLO labels. FACES has a folder for each identity; every fifth is held out.
Each seed draws its own 85% of the pool. A cell is the mean and the standard deviation over the seeds, in dB.
"""

import argparse
import logging
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import calibkit

PREFIX, DRAWN, DEFAULT = 64, 0.85, "default order"


@dataclass
class Case:
    onnx: Path
    target: dict
    pool: list[Path]
    held_out: list[Path]
    mean_and_std: tuple = (0, 255)
    """What a script that normalizes once too often applies."""
    aligning: dict = field(default_factory=dict)

    def build(self, photos: list[Path], **options: object) -> np.ndarray:
        return calibkit.build(photos, **{"count": PREFIX, "quiet": True, **self.target, **self.aligning, **options})[:]

    def sets(self, seed: int) -> Iterator[tuple[str, np.ndarray]]:
        photos = sorted(random.Random(seed).sample(self.pool, round(DRAWN * len(self.pool))))
        good = self.build(photos, seed=seed)
        mean, std = (np.array(values, np.float32) for values in self.mean_and_std)
        yield DEFAULT, good
        yield "`--select model`", self.build(photos, seed=seed, select="model", onnx=self.onnx)
        yield "sorted names", self.build(photos[:PREFIX])
        yield "20 photos repeated", np.resize(good[:20], good.shape)
        yield "BGR for RGB, or the reverse", good[..., ::-1]
        if self.aligning:
            yield "unaligned faces", self.build(photos, seed=seed, align_faces=False)
        else:
            yield "stretched", self.build(photos, seed=seed, resize="stretch")
        yield "noise", np.random.default_rng(seed).integers(0, 256, good.shape, np.uint8)
        yield "normalized twice", (good - mean) / std

    def scores(self, seeds: int) -> dict[str, list[float]]:
        options = {"onnx": self.onnx, "holdout": self.build(self.held_out, count="all"), "quiet": True, **self.target}
        scores: dict[str, list[float]] = {}
        for seed in range(seeds):
            for name, samples in self.sets(seed):
                scores.setdefault(name, []).append(calibkit.evaluate(samples, **options).sqnr_db)
        return scores


def cases(arguments: argparse.Namespace) -> dict[str, Case]:
    train, val = (sorted((arguments.coco / "images" / split).glob("*.jpg")) for split in ("train", "val"))
    people = sorted(path for path in arguments.faces.iterdir() if path.is_dir())
    unseen = [photo for person in people[4::5] for photo in sorted(person.glob("*.jpg"))]
    seen = sorted({photo for person in people for photo in person.glob("*.jpg")} - set(unseen))
    aligning = {"align_faces": True, "face_detector": arguments.face_detector}
    imagenet = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
    return {
        "YOLOX-nano": Case(arguments.yolox, {"preset": "yolox_s_leaky", "size": 416}, train, val),
        "MobileFaceNet": Case(arguments.face, {"preset": "arcface", "std": 128}, seen, unseen, (127.5, 128), aligning),
        "ResNet-18": Case(arguments.resnet, {"preset": "resnet_v1_18"}, train, val, imagenet),
    }


def cell(scores: dict[str, list[float]], name: str) -> str:
    """Every row but the default is a difference from it, seed by seed."""
    if name not in scores:
        return ""
    values = scores[name] if name == DEFAULT else np.subtract(scores[name], scores[DEFAULT]).tolist()
    return f"{statistics.mean(values):{'' if name == DEFAULT else '+'}.2f} ± {statistics.stdev(values):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("faces", type=Path)
    for model in ("--yolox", "--face", "--resnet", "--face-detector"):
        parser.add_argument(model, type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    logging.getLogger("calibkit").setLevel(logging.ERROR)  # the mistakes are on purpose
    columns = {name: case.scores(arguments.seeds) for name, case in cases(arguments).items() if case.onnx}
    print(f"| set | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name in dict.fromkeys(name for scores in columns.values() for name in scores):
        print(f"| {name} | {' | '.join(cell(scores, name) for scores in columns.values())} |")


if __name__ == "__main__":
    main()
