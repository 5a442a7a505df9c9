"""From the bytes of a page to the text that a reader would see. Runs in a worker process."""

import codecs
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from typing import TYPE_CHECKING
from urllib.parse import urljoin

from wispgate.core.tool import ToolError

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

TANGLED = "The page is too tangled to read."

_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml|javascript)")
_DECLARED = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_UNREAD = {"script", "style", "template", "noscript", "svg", "iframe", "nav", "footer", "select", "button"}
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_PARAGRAPHS = "p div section article header aside blockquote figure table ul ol dl form details hr"
_OPENINGS = {
    **dict.fromkeys(_PARAGRAPHS.split(), "\n\n"),
    **dict.fromkeys(("br", "tr", "dt", "dd", "summary", "figcaption"), "\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
    "li": "\n- ",
}
_LONGEST_TITLE = 300


class _Verbatim(str):
    """Text whose spacing matters."""


def readable(body: bytes, headers: dict[str, str], url: str, most_bytes: int) -> tuple[str, str]:
    """The title and the text."""
    described = Message()
    described["content-type"] = headers.get("content-type", "text/html")
    kind = described.get_content_type()
    if not _TEXT.fullmatch(kind):
        raise ToolError(f"The page is {kind[:100]}, which is not text.")
    body = _unpacked(body, headers.get("content-encoding", "identity").lower(), most_bytes)
    source = _decoded(body, described.get_content_charset())
    if "html" not in kind:
        return "", source
    from selectolax.lexbor import SelectolaxError

    # HTML reopens unclosed tags in each paragraph, so kilobytes of markup can use up the worker's memory.
    with suppress(SelectolaxError):
        return _of_html(source, url, most_bytes)
    raise ToolError(TANGLED)


def _unpacked(body: bytes, encoding: str, most_bytes: int) -> bytes:
    """Some servers compress though they were asked not to."""
    if encoding in ("", "identity"):
        return body
    try:
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, most_bytes + 1)
    except zlib.error:
        raise ToolError("The page is compressed in a way that can't be read.") from None
    if len(body) > most_bytes:
        raise ToolError(f"The page unpacks to more than {most_bytes} bytes.")
    return body


def _decoded(body: bytes, charset: str | None) -> str:
    marked = next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
    declared = _DECLARED.search(body[:2048])
    for name in filter(None, (marked, charset, declared and declared[1].decode())):
        with suppress(LookupError, ValueError):
            # Browsers read both as Windows-1252, and pages count on it.
            is_western = codecs.lookup(name).name in ("iso8859-1", "ascii")
            return body.decode("cp1252" if is_western else name, "replace").encode(errors="replace").decode()
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body.decode("cp1252", "replace")


def _of_html(source: str, url: str, most_chars: int) -> tuple[str, str]:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(source)
    title, base = page.css_first("head > title"), page.css_first("base[href]")
    url = (base and _target(base, url)) or url
    text = ""
    for root in filter(None, (page.css_first("main"), page.body)):
        if text := _joined(_pieces(root, url), most_chars):
            break
    return " ".join(title.text().split())[:_LONGEST_TITLE] if title else "", text


def _pieces(root: "LexborNode", url: str) -> Iterator[str]:
    # A stack, since pages nest deeper than Python recurses.
    waiting: list[LexborNode | str] = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, str):
            yield node
        elif node.is_text_node:
            yield re.sub(r"\s+", " ", node.text_content or "")
        elif node.is_element_node and _is_shown(node):
            if node.tag == "pre":
                yield _Verbatim(f"\n\n```\n{node.text().rstrip()}\n```\n\n")
            else:
                opening, closing = _marks(node, url)
                waiting += [closing, *reversed(list(node.iter(include_text=True))), opening]


def _is_shown(node: "LexborNode") -> bool:
    attributes = node.attributes
    return not (
        node.tag in _UNREAD or "hidden" in attributes or _HIDDEN.search(attributes.get("style") or "")
    )


def _marks(node: "LexborNode", url: str) -> tuple[str, str]:
    if node.tag == "a" and (target := _target(node, url)):
        return "[", f"]({target})"
    if node.tag == "img":
        return " ".join((node.attributes.get("alt") or "").split()), ""
    if node.tag in ("td", "th"):
        return "", " | "
    opening = _OPENINGS.get(node.tag or "", "")
    return opening, "\n\n" if opening.startswith("\n\n") else ""


def _target(node: "LexborNode", url: str) -> str | None:
    written = (node.attributes.get("href") or "#").strip()
    with suppress(ValueError):
        if not written.startswith("#") and (target := urljoin(url, written)).startswith(("http:", "https:")):
            return target
    return None


def _joined(pieces: Iterator[str], most_chars: int) -> str:
    done: list[str] = []
    flowing: list[str] = []
    for piece in pieces:
        # A long base URL, repeated in every link, could make far more text than the page has.
        if (most_chars := most_chars - len(piece)) < 0:
            flowing.append("\n\n[The rest of the page is left out.]")
            break
        if isinstance(piece, _Verbatim):
            done += [_tidy(flowing), piece.strip()]
            flowing = []
        else:
            flowing.append(piece)
    return "\n\n".join(filter(None, [*done, _tidy(flowing)]))


def _tidy(pieces: list[str]) -> str:
    lines = (" ".join(line.split()).removesuffix(" |") for line in "".join(pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
