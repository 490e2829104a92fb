"""Which findings are shown, and in what order."""

from collections.abc import Collection, Iterable

from calibkit.errors import CalibkitError
from calibkit.findings import SEVERITIES, WHY, Finding
from calibkit.wording import did_you_mean


def ignored_codes(ignore: str | Iterable[str], known: Collection[str] = WHY.keys()) -> frozenset[str]:
    """Validates `--ignore`, which may be repeated or hold a comma-separated list."""
    items = [ignore] if isinstance(ignore, str) else ignore or ()
    codes = frozenset(code.strip().lower() for item in items for code in item.split(","))
    if unknown := sorted(codes.difference(known, WHY)):
        raise CalibkitError(
            f"--ignore {unknown[0]} names no finding.{did_you_mean(unknown[0], list(known))} "
            f"The codes are: {', '.join(dict.fromkeys(known))}."
        )
    return codes


def ranked(findings: Iterable[Finding], ignored: Collection[str]) -> list[Finding]:
    """Errors first, each finding once, and none that is ignored."""
    kept = dict.fromkeys(finding for finding in findings if finding.code not in ignored)
    return sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity))
