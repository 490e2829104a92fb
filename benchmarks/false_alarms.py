"""How often does each check warn about an ordinary set, and how often does it find a set in BGR?

python benchmarks/false_alarms.py PHOTOS [--subsets 20] [--size 128]
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import calibkit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--subsets", type=int, default=20)
    parser.add_argument("--size", type=int, default=128)
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.rglob("*.jpg"))
    for preset in ("yolov8s", "resnet_v1_50"):
        options = {"preset": preset, "ignore": "too-few-samples", "quiet": True}
        alarms: Counter[str] = Counter()
        reversed_found = 0
        for seed in range(arguments.subsets):
            rng = random.Random(seed)
            calib = calibkit.build(rng.sample(photos, arguments.size), seed=seed, **options)
            shuffled = calib[:][rng.sample(range(len(calib)), len(calib))]  # as somebody else's script would order it
            findings = calib.report.findings + calibkit.check(shuffled, **options).findings
            alarms.update({finding.code for finding in findings if finding.severity != "note"})
            reversed_found += any(
                f.code == "channel-order" for f in calibkit.check(shuffled[..., ::-1], **options).findings
            )
        print(
            f"{preset}, {arguments.subsets} subsets of {arguments.size}: "
            f"false alarms {dict(alarms) or 'none'}; BGR found in {reversed_found}"
        )


if __name__ == "__main__":
    main()
