"""Compares the INT8 simulation with the float model on held-out samples."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibkit.errors import CalibkitError
from calibkit.findings import Finding
from calibkit.simulation.network import Feed, Network, Run
from calibkit.simulation.quantize import quantized_session
from calibkit.spec import Array
from calibkit.wording import listed

Samples = Iterable[Sequence[Array]]
_BEST_DB = 100
_LAYERS_SHOWN, _MISSED_AT_LEAST = 5, 0.01
_FIRES_AT = 0.1
_CANDIDATES_AT_LEAST = 300  # in an output that lists a detector's candidates


@dataclass(frozen=True)
class Score:
    outputs: list[dict[str, Any]]
    layers: list[dict[str, Any]]
    findings: list[Finding]
    holdout_samples: int

    @property
    def sqnr_db(self) -> float:
        """The mean in dB, so that each output counts the same whatever its scale."""
        return round(float(np.mean([item["sqnr_db"] for item in self.outputs if item["sqnr_db"] is not None])), 2)


class _Range:
    """The lowest and highest value so far of each of a list of tensors."""

    def __init__(self) -> None:
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def add(self, low: Array, high: Array) -> None:
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)


class _Output:
    """Signal and noise of one output, by channel."""

    def __init__(self, name: str) -> None:
        self.name, self.range = name, _Range()
        self._signal: Any = 0
        self._noise: Any = 0

    def add(self, exact: Array, simulated: Array) -> None:
        if exact.shape != simulated.shape:
            raise CalibkitError(f"Output {self.name} changes its shape with the data. Export the model without NMS.")
        exact, simulated = _by_channel(exact), _by_channel(simulated)
        self._signal += np.square(exact).sum(axis=1)
        self._noise += np.square(exact - simulated).sum(axis=1)
        self.range.add(exact.min(axis=1), exact.max(axis=1))

    def parts(self) -> Iterator[dict[str, Any]]:
        """A detector's boxes and scores share one tensor, but are scored apart: the boxes would hide the scores."""
        scores = (self.range.low >= 0) & (self.range.high <= 1.001)
        masks = {" (boxes)": ~scores, " (scores)": scores} if 0 < scores.sum() < len(scores) else {"": scores | True}
        for label, mask in masks.items():
            signal, noise = self._signal[mask].sum(), self._noise[mask].sum()
            ratio = signal / max(noise, signal * 10 ** (-_BEST_DB / 10)) if signal > 0 else np.nan
            yield {"name": self.name + label, "sqnr_db": round(float(10 * np.log10(ratio)), 2) if ratio > 0 else None}


def _by_channel(output: Array) -> Array:
    """(channels, values). Only a table of candidates, such as 84x8400 or 3549x85, has channels of different kinds."""
    values = np.squeeze(output[0] if output.ndim > 1 else output).astype(np.float64)
    if values.ndim == 2 and max(values.shape) >= _CANDIDATES_AT_LEAST:
        return values if values.shape[0] < values.shape[1] else values.T
    return values.reshape(1, -1)


def score(network: Network, calibration: Samples, holdout: Samples, workers: int) -> Score:
    """Both are read once, a few samples at a time."""
    calibrated, held_out, outputs_seen = _Range(), _Range(), _Range()

    def observed(runs: Iterable[Run]) -> Iterator[Feed]:
        for run in runs:
            calibrated.add(run.ranges[:, 0], run.ranges[:, 1])
            outputs_seen.add(*np.array([(x.min(), x.max()) if x.size else (0, 0) for x in run.outputs], float).T)
            yield run.feed

    with closing(network.run_all(calibration, workers)) as runs:
        session = quantized_session(network, observed(runs))
    outputs, count = [_Output(value.name) for value in network.proto.graph.output], 0
    with closing(network.run_all(holdout, workers, session)) as runs:
        for run in runs:
            held_out.add(run.ranges[:, 0], run.ranges[:, 1])
            for output, exact, simulated in zip(outputs, run.outputs, run.simulated, strict=True):
                if exact.dtype.kind == "f":
                    output.add(exact, simulated)
            count += 1
    parts = [part for output in outputs if np.ndim(output.range.low) for part in output.parts()]
    if all(part["sqnr_db"] is None for part in parts):
        raise CalibkitError(
            f"On {count} held-out samples, {network.path} gives no finite float output other than 0. Check both."
        )
    silent = list(_silent(network, calibrated, outputs_seen))
    return Score(parts, _most_missed(network, calibrated, held_out), silent, count)


def _most_missed(network: Network, calibrated: _Range, held_out: _Range) -> list[dict[str, Any]]:
    """`missed` is the share of a layer's held-out range that lies outside its calibrated one."""
    outside = np.maximum(calibrated.low - held_out.low, 0) + np.maximum(held_out.high - calibrated.high, 0)
    missed = np.minimum(outside / np.maximum(held_out.high - held_out.low, 1e-12), 1)
    producers = {node.output[0]: node.name for node in network.proto.graph.node}
    return [
        {
            "name": producers.get(network.tensors[index]) or network.tensors[index],
            "missed": round(float(missed[index]), 3),
            "calibrated": [float(calibrated.low[index]), float(calibrated.high[index])],
            "holdout": [float(held_out.low[index]), float(held_out.high[index])],
        }
        for index in np.argsort(-missed, kind="stable")[:_LAYERS_SHOWN]
        if missed[index] >= _MISSED_AT_LEAST
    ]


def _silent(network: Network, calibrated: _Range, outputs: _Range) -> Iterator[Finding]:
    fix = "Put pictures of every class, at every size, among the first samples. If they are there, check the model."
    names = [value.name for value in network.proto.graph.output]
    ends = zip(names, outputs.low, outputs.high, strict=True)
    if dead := [name for name, low, high in ends if low == high or 0 <= low <= high < _FIRES_AT / 100]:
        message = f"On the calibration samples, the output {listed(dead)} is constant or stays near 0."
        yield Finding("silent-output", "warning", message, fix, len(dead), 0)
    producers = {node.output[0]: node.name for node in network.layers}
    highest = dict(zip(network.tensors, calibrated.high, strict=True))
    best = {name: 1 / (1 + np.exp(-np.clip(highest[name], -50, 50))) for name in network.heads() if name in highest}
    if quiet := [name for name, value in best.items() if value < _FIRES_AT]:
        heads = listed(producers[name] or name for name in quiet)
        message = f"On the calibration samples, the head {heads} never fires: no score reaches {_FIRES_AT}."
        yield Finding("silent-output", "warning", message, fix, round(float(min(best.values())), 6), _FIRES_AT)
