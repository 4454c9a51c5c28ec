"""What a set of labels holds, and what is wrong with it."""

from tfpipe.sources.audit.findings import Audit, audit

__all__ = ["Audit", "audit"]
