"""Measurements of samples, and the checks that turn them, or a target, into findings."""
