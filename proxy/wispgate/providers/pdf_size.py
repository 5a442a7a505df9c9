"""Measures a PDF. This runs in a worker, since a small PDF can take any amount of time and memory."""

import logging
from io import BytesIO


class _Warnings(logging.Handler):
    has_any = False

    def emit(self, record: logging.LogRecord) -> None:
        self.has_any = True


def pdf_size(data: bytes) -> tuple[int, int] | None:
    """Return a PDF's pages and the bytes of its text. None if any of it can't be read."""
    from pypdf import PdfReader

    # When pypdf can't read part of a page, it only logs that, and the count would come out too low.
    logger = logging.getLogger("pypdf._page")
    warnings = _Warnings(logging.WARNING)
    logger.addHandler(warnings)
    try:
        pages = PdfReader(BytesIO(data)).pages
        text_size = 0
        for page in pages:
            text_size += len(page.extract_text().encode(errors="replace"))
            if warnings.has_any:
                return None
        return (len(pages), text_size) if pages else None
    except MemoryError:
        raise
    except Exception:  # pypdf raises all kinds on a broken file.
        return None
    finally:
        logger.removeHandler(warnings)
