"""What calibkit is timed against: `python baselines.py floor FOLDER`, or `script FOLDER OUT.npy`."""

import os
import sys


def floor(paths: list[str]) -> None:
    """Only decode, on all cores."""
    from concurrent.futures import ThreadPoolExecutor

    import cv2

    cv2.setNumThreads(0)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda path: cv2.imread(path).shape, paths))


def script(paths: list[str], out: str) -> None:
    """The usual hand-written script: Pillow, a list of float32 arrays, and np.array."""
    import numpy as np
    from PIL import Image

    samples = [np.array(Image.open(path).convert("RGB").resize((640, 640)), dtype=np.float32) for path in paths]
    np.save(out, np.array(samples))


if __name__ == "__main__":
    name, folder, *rest = sys.argv[1:]
    {"floor": floor, "script": script}[name]([os.path.join(folder, file) for file in sorted(os.listdir(folder))], *rest)
