"""What a set of labels holds, and what is wrong with it."""

from tfpipe.sources.audit.auditing import Audit, audit

__all__ = ["Audit", "audit"]
