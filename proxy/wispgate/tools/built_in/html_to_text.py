"""Extracts the readable text from a fetched page. It runs in a worker process."""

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

TOO_COMPLEX = "The page is too tangled to read."

_TEXT_TYPES = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml|javascript)")
_DECLARED_CHARSET = re.compile(
    rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE
)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SKIPPED_TAGS = {
    "script", "style", "template", "noscript", "svg", "iframe", "nav", "footer", "select", "button",
}  # fmt: skip
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_PARAGRAPHS = "p div section article header aside blockquote figure table ul ol dl form details hr"
_OPENINGS = {
    **dict.fromkeys(_PARAGRAPHS.split(), "\n\n"),
    **dict.fromkeys(("br", "tr", "dt", "dd", "summary", "figcaption"), "\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
    "li": "\n- ",
}
_MAX_TITLE_CHARS = 300


class _Verbatim(str):
    """Text whose spacing matters."""


def extract_text(body: bytes, headers: dict[str, str], url: str, max_bytes: int) -> tuple[str, str]:
    """Return the page's title and text. Raises `ToolError` if it has no readable text."""
    header = Message()
    header["content-type"] = headers.get("content-type", "text/html")
    content_type = header.get_content_type()
    if not _TEXT_TYPES.fullmatch(content_type):
        raise ToolError(f"The page is {content_type[:100]}, which is not text.")
    body = _decompress(body, headers.get("content-encoding", "identity").lower(), max_bytes)
    source = _decode(body, header.get_content_charset())
    if "html" not in content_type:
        return "", source
    from selectolax.lexbor import SelectolaxError

    # HTML reopens unclosed tags in each paragraph, so kilobytes of markup can use up the worker's memory.
    with suppress(SelectolaxError):
        return _html_to_text(source, url, max_bytes)
    raise ToolError(TOO_COMPLEX)


def _decompress(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Decompress the body, which some servers compress although they were asked not to."""
    if encoding in ("", "identity"):
        return body
    try:
        body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, max_bytes + 1)
    except zlib.error:
        raise ToolError("The page is compressed in a way that can't be read.") from None
    if len(body) > max_bytes:
        raise ToolError(f"The page unpacks to more than {max_bytes} bytes.")
    return body


def _decode(body: bytes, charset: str | None) -> str:
    marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if body.startswith(mark)), None)
    declared = _DECLARED_CHARSET.search(body[:2048])
    for name in filter(None, (marked, charset, declared and declared[1].decode())):
        with suppress(LookupError, ValueError):
            # Browsers read both as Windows-1252, and pages count on it.
            is_western = codecs.lookup(name).name in ("iso8859-1", "ascii")
            return body.decode("cp1252" if is_western else name, "replace").encode(errors="replace").decode()
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body.decode("cp1252", "replace")


def _html_to_text(source: str, url: str, max_chars: int) -> tuple[str, str]:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(source)
    title = page.css_first("head > title")
    base = page.css_first("base[href]")
    url = (base and _link_target(base, url)) or url
    text = ""
    for root in filter(None, (page.css_first("main"), page.body)):
        if text := _join_pieces(_text_pieces(root, url), max_chars):
            break
    return " ".join(title.text().split())[:_MAX_TITLE_CHARS] if title else "", text


def _text_pieces(root: "LexborNode", url: str) -> Iterator[str]:
    # A stack, since pages nest deeper than Python recurses.
    stack: list[LexborNode | str] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            yield node
        elif node.is_text_node:
            yield re.sub(r"\s+", " ", node.text_content or "")
        elif node.is_element_node and _is_visible(node):
            if node.tag == "pre":
                yield _Verbatim(f"\n\n```\n{node.text().rstrip()}\n```\n\n")
            else:
                opening, closing = _markdown_delimiters(node, url)
                stack += [closing, *reversed(list(node.iter(include_text=True))), opening]


def _is_visible(node: "LexborNode") -> bool:
    attributes = node.attributes
    return not (
        node.tag in _SKIPPED_TAGS or "hidden" in attributes or _HIDDEN.search(attributes.get("style") or "")
    )


def _markdown_delimiters(node: "LexborNode", url: str) -> tuple[str, str]:
    if node.tag == "a" and (target := _link_target(node, url)):
        return "[", f"]({target})"
    if node.tag == "img":
        return " ".join((node.attributes.get("alt") or "").split()), ""
    if node.tag in ("td", "th"):
        return "", " | "
    opening = _OPENINGS.get(node.tag or "", "")
    return opening, "\n\n" if opening.startswith("\n\n") else ""


def _link_target(node: "LexborNode", url: str) -> str | None:
    href = (node.attributes.get("href") or "#").strip()
    with suppress(ValueError):
        if not href.startswith("#") and (target := urljoin(url, href)).startswith(("http:", "https:")):
            return target
    return None


def _join_pieces(pieces: Iterator[str], max_chars: int) -> str:
    done: list[str] = []
    flowing: list[str] = []
    for piece in pieces:
        # A long base URL, repeated in every link, could make far more text than the page has.
        max_chars -= len(piece)
        if max_chars < 0:
            flowing.append("\n\n[The rest of the page is left out.]")
            break
        if isinstance(piece, _Verbatim):
            done += [_normalize_space(flowing), piece.strip()]
            flowing = []
        else:
            flowing.append(piece)
    return "\n\n".join(filter(None, [*done, _normalize_space(flowing)]))


def _normalize_space(pieces: list[str]) -> str:
    lines = (" ".join(line.split()).removesuffix(" |") for line in "".join(pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
