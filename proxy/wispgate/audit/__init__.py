"""The tamper-evident audit log: what happened, who asked for it and who allowed it.

Start at `records.py`, which makes records, and `log.py`, through which they are read, verified and erased.
"""

from wispgate.audit.log import AuditLog
from wispgate.audit.records import RECORD_TYPES, RecordType, preview, record, result_fields
from wispgate.audit.search import Filter

__all__ = ["RECORD_TYPES", "AuditLog", "Filter", "RecordType", "preview", "record", "result_fields"]
