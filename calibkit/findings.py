"""Findings: what every check returns, and what text, JSON and HTML are views of."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

# Every code that `build`, `check`, `inspect` and `evaluate` can give, with why it matters.
WHY = {
    "shape-mismatch": "The compiler stops with BadInputsShape, or is calibrated for another input.",
    "double-normalization": "Values scaled twice are nearly constant, so every range is set for the wrong signal.",
    "missing-normalization": "The weights meet values far outside those they were trained on.",
    "non-finite": "One NaN or infinity spoils the range of every layer that it reaches.",
    "manifest-mismatch": "The set is not the one that was built and checked.",
    "nms-classes": "The compiler dies in its NMS layer, often with 'None values not supported'.",
    "nms-image-dims": "Boxes are decoded for another image size and land in the wrong place.",
    "nms-layers": "The compiler cannot attach NMS to layers that are not the network's heads.",
    "too-few-samples": "With too few samples the compiler lowers its optimization level or stops in the fine-tune.",
    "duplicates": "Copies barely change the ranges, but they hide from the fine-tune how small the set is.",
    "near-duplicates": "Look-alikes add almost no new ranges and take the place of samples that would.",
    "unreadable-files": "These files are not in the set.",
    "flat-images": "A blank picture exercises none of the network's features.",
    "noise-images": "Noise drives layers to ranges that real pictures do not, which harms most models badly.",
    "exposure": "Ranges measured on very dark or very bright pictures may not fit normal ones.",
    "blurry": "Edge filters respond weakly to blur, so their ranges may be too narrow for sharp input.",
    "unrepresentative-prefix": "Ranges come from the first samples alone, so other scenes may be clipped.",
    "class-coverage": "A class that the statistics never see may have its scores clipped.",
    "geometry": "Another framing shifts the ranges a little; it does real harm if the device is fed that way too.",
    "channel-order": "Reversed colours barely change the ranges; they do harm if the device is fed that way too.",
    "unaligned-faces": "Whole photos shift the ranges a little; an embedder that is fed them tells nobody apart.",
    "end-nodes": "Boxes and scores in one tensor share one 8-bit scale, which leaves the scores no precision.",
    "nms-config-missing": "The compiler stops when it cannot open the NMS config, and calibkit cannot verify it.",
    "silent-output": "An output with no range is one cause of NegativeSlopeExponentNonFixable.",
    "demo-data": "The bundled photos are not what your device will see.",
}


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing, and what to do about it."""

    code: str
    severity: Severity
    message: str
    fix: str
    measured: float | None = None
    threshold: float | None = None
    samples: tuple[int, ...] = ()
    """Positions in the set of the samples concerned."""
    sources: tuple[str, ...] = ()
    """Names of the files concerned: the first few."""
    data_at_fault: Literal["yes", "no", "maybe"] | None = None
    """Given by `explain` only."""

    @property
    def why(self) -> str:
        """Why it matters for quantization."""
        return "" if self.data_at_fault else WHY.get(self.code, "")

    def to_dict(self) -> dict[str, Any]:
        """The finding as `--json` prints it."""
        fields = {**asdict(self), "samples": list(self.samples), "sources": list(self.sources), "why": self.why}
        if self.data_at_fault is None:
            del fields["data_at_fault"]
        return fields

    def __str__(self) -> str:
        return f"{self.severity} {self.code}: {self.message} Fix: {self.fix}"
