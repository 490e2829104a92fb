"""Compares the INT8 simulation with the float model on held-out samples."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibkit.errors import CalibkitError
from calibkit.findings import Finding
from calibkit.simulation.network import Feed, Network, Run
from calibkit.simulation.noise import Extremes, NoiseMeter
from calibkit.simulation.quantize import quantized_session
from calibkit.spec import Array
from calibkit.wording import listed

Samples = Iterable[Sequence[Array]]
_LAYERS_SHOWN, _MISSED_AT_LEAST = 5, 0.01
_FIRES_AT = 0.1


@dataclass(frozen=True)
class Score:
    sqnr_db: float
    outputs: list[dict[str, Any]]
    layers: list[dict[str, Any]]
    findings: list[Finding]
    holdout_samples: int


def score(network: Network, calibration: Samples, holdout: Samples, workers: int) -> Score:
    """Both are read once, a few samples at a time."""
    calibrated, held_out, outputs_seen = Extremes(), Extremes(), Extremes()

    def observed(runs: Iterable[Run]) -> Iterator[Feed]:
        for run in runs:
            calibrated.add(run.ranges[:, 0], run.ranges[:, 1])
            outputs_seen.add(*np.array([(x.min(), x.max()) if x.size else (0, 0) for x in run.outputs], float).T)
            yield run.feed

    with closing(network.run_all(calibration, workers)) as runs:
        session = quantized_session(network, observed(runs))
    meter, count = NoiseMeter(network.outputs), 0
    with closing(network.run_all(holdout, workers, session)) as runs:
        for run in runs:
            held_out.add(run.ranges[:, 0], run.ranges[:, 1])
            meter.add(run.outputs, run.simulated)
            count += 1
    parts = [{"name": name, "sqnr_db": round(figure, 2)} for name, figure in meter.by_output().items()]
    if not parts:
        raise CalibkitError(
            f"On {count} held-out samples, {network.path} gives no finite float output other than 0. Check both."
        )
    silent = list(_silent(network, calibrated, outputs_seen))
    return Score(round(meter.mean_db(), 2), parts, _most_missed(network, calibrated, held_out), silent, count)


def _most_missed(network: Network, calibrated: Extremes, held_out: Extremes) -> list[dict[str, Any]]:
    """`missed` is the share of a layer's held-out range that lies outside its calibrated one."""
    outside = np.maximum(calibrated.low - held_out.low, 0) + np.maximum(held_out.high - calibrated.high, 0)
    missed = np.minimum(outside / np.maximum(held_out.high - held_out.low, 1e-12), 1)
    producers = {node.output[0]: node.name for node in network.proto.graph.node}
    return [
        {
            "name": producers.get(network.tensors[index], network.tensors[index]),
            "missed": round(float(missed[index]), 3),
            "calibrated": [float(calibrated.low[index]), float(calibrated.high[index])],
            "holdout": [float(held_out.low[index]), float(held_out.high[index])],
        }
        for index in np.argsort(-missed, kind="stable")[:_LAYERS_SHOWN]
        if missed[index] >= _MISSED_AT_LEAST
    ]


def _silent(network: Network, calibrated: Extremes, outputs: Extremes) -> Iterator[Finding]:
    fix = "Put pictures of every class, at every size, among the first samples. If they are there, check the model."
    ends = zip(network.outputs, outputs.low, outputs.high, strict=True)
    if dead := [name for name, low, high in ends if low == high or 0 <= low <= high < _FIRES_AT / 100]:
        message = f"On the calibration samples, the output {listed(dead)} is constant or stays near 0."
        yield Finding("silent-output", "warning", message, fix, len(dead), 0)
    producers = {node.output[0]: node.name for node in network.layers}
    highest = dict(zip(network.tensors, calibrated.high, strict=True))
    best = {name: 1 / (1 + np.exp(-np.clip(highest[name], -50, 50))) for name in network.heads() if name in highest}
    if quiet := [name for name, value in best.items() if value < _FIRES_AT]:
        heads = listed(producers[name] for name in quiet)
        message = f"On the calibration samples, no score of the head {heads} reaches {_FIRES_AT}."
        yield Finding("silent-output", "warning", message, fix, round(float(min(best.values())), 6), _FIRES_AT)
