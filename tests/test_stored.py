"""A set that a release stored opens, whole, in every later one. The folders in stored/ are never regenerated."""

from pathlib import Path

import numpy as np
import pytest
from making import NORMALIZATION, script_of

import calibkit

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("part", ["", "calib_set.npy", "calib_set.h5", "npy", "images"])
def test_format_1_opens(part):
    calib = calibkit.load(STORED / "format1" / part)
    assert calib.shape == (3, 16, 16, 3)
    np.testing.assert_array_equal(np.asarray(calib), np.load(STORED / "format1/calib_set.npy"))
    assert NORMALIZATION in script_of(calib)
    assert "too-few-samples" in [finding.code for finding in calib.report.findings]
    assert calibkit.check(calib).ok
