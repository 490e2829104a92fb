"""Runs the checks and puts their findings in order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from calibkit.checks.colours import channel_order
from calibkit.checks.framing import geometry
from calibkit.checks.pictures import odd_pictures
from calibkit.checks.prefix import unrepresentative_prefix
from calibkit.checks.survey import Survey
from calibkit.checks.values import mixed_scales, non_finite, normalization_findings, span_of
from calibkit.errors import CalibkitError
from calibkit.findings import SEVERITIES, WHY, Finding
from calibkit.target.target import Target
from calibkit.wording import did_you_mean

Check = Callable[[Survey], Iterable[Finding]]

_VALUE_CHECKS: list[Check] = [non_finite, mixed_scales, unrepresentative_prefix]
_PICTURE_CHECKS: list[Check] = [odd_pictures, channel_order]


def survey_findings(
    surveys: Sequence[Survey], target: Target | None, *, building: bool, framed: bool
) -> Iterator[Finding]:
    """The findings about each input's data. `framed` says that calibkit applied the recipe, so geometry is known."""
    for survey in surveys:
        checks = _VALUE_CHECKS + (_PICTURE_CHECKS + [geometry] * (not framed) if survey.has_pictures else [])
        findings = [finding for check in checks for finding in check(survey)]
        if target:
            findings += normalization_findings(span_of(survey), survey.spec, target, building=building)
        prefix = f"{survey.spec.name}: " if len(surveys) > 1 else ""
        yield from (replace(finding, message=prefix + finding.message) for finding in findings)


def ignored_codes(ignore: str | Iterable[str]) -> frozenset[str]:
    """Validates `--ignore`, which may be repeated or hold a comma-separated list."""
    codes = {
        code.strip().lower() for item in ([ignore] if isinstance(ignore, str) else ignore) for code in item.split(",")
    }
    for code in sorted(codes - WHY.keys()):
        raise CalibkitError(
            f"--ignore {code} names no finding.{did_you_mean(code, list(WHY))} The codes are: {', '.join(WHY)}."
        )
    return frozenset(codes)


def ranked(findings: Iterable[Finding], ignored: Collection[str]) -> list[Finding]:
    """Errors first, each finding once, and none that is ignored."""
    kept = dict.fromkeys(finding for finding in findings if finding.code not in ignored)
    return sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity))
