"""Runs a candidate beside the pipeline as written, to catch a wrong result that no rule foresaw."""

from schedopt.verify.verification import verify

__all__ = ["verify"]
