"""Finds the parts of a request whose size in bytes says nothing of their tokens."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from wispgate.core.errors import bad_request
from wispgate.wire.json import DECODE_ERRORS

_IMAGE_TYPES = ("image_url", "image", "input_image", "computer_screenshot")
# All that the model sees of these is in the request itself.
_TEXT_TYPES = frozenset({
    None, "text", "refusal", "thinking", "tool_use", "tool_result", "search_result", "tool_reference",
    "redacted_thinking", "message", "input_text", "output_text", "reasoning", "reasoning_text",
    "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output",
    "server_tool_use", "mcp_tool_use", "mcp_tool_result", "web_search_tool_result", "web_search_result",
    "mcp_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "computer_call",
    "shell_call", "shell_call_output", "local_shell_call", "local_shell_call_output",
    "apply_patch_call", "apply_patch_call_output", "tool_search_call", "tool_search_output",
})  # fmt: skip
_SCALED = ("low", "high")
_URL_HEAD = 100


class Media(Struct):
    """The images, files and audio in a request."""

    images: int = 0
    full_size_images: list[Raw] = []
    """The `image_url` of each image that the request doesn't ask to have scaled down."""
    attachments: list[Raw] = []
    """The other parts, each as the JSON of the field that holds its data. See `read_base64`."""
    size: int = 0
    """The bytes that they all take."""


class _Part(Struct):
    """A content part, a message or an item: the APIs nest them alike."""

    type: str | None = None
    content: "str | list[_Part] | dict[str, Any] | None" = None
    output: "str | list[_Part] | dict[str, Any] | None" = None
    image_url: Raw = Raw()
    source: Raw = Raw()
    file: Raw = Raw()
    file_data: Raw = Raw()
    input_audio: Raw = Raw()
    detail: Any = None
    file_id: Any = None
    file_url: Any = None


class _Request(Struct):
    messages: list[_Part] = []
    input: str | list[_Part] = ""


class _ImageUrl(Struct):
    detail: Any = None


class _Block(Struct):
    type: Literal["text", "image"]
    source: Raw = Raw()


class _TextSource(Struct):
    """The source of a Messages document that is written out in the request."""

    type: Literal["text", "content"]
    content: str | list[_Block] = ""


_decode = msgspec.json.Decoder(_Request).decode
_decode_image_url = msgspec.json.Decoder(_ImageUrl).decode
_decode_source = msgspec.json.Decoder(_TextSource).decode


def find_media(body: bytes) -> Media:
    """Find the media in the exact bytes that the provider gets, so that their sizes can be compared."""
    try:
        return _collect_media(_decode(body))
    except (ValueError, msgspec.DecodeError) as error:
        raise bad_request(f"The conversation is not valid: {error}.", "messages") from None


def read_base64(attachment: Raw) -> str | None:
    """Return an attachment's data, or None if it is elsewhere, as with a URL or an uploaded file's id."""
    try:
        value = msgspec.json.decode(attachment)
    except DECODE_ERRORS:
        return None
    match value:
        case {"file_id": str()} | {"type": "url" | "file"}:
            return None
        case {"file_data": str(data)} | {"data": str(data)} | {"url": str(data)} | str(data):
            return data.partition(";base64,")[2] or None if data.startswith("data:") else data
    return None


def _collect_media(request: _Request) -> Media:
    media = Media()
    unread = [request.messages, request.input]
    while unread:
        for part in parts if isinstance(parts := unread.pop(), list) else ():
            unread += (value for value in (part.content, part.output) if isinstance(value, list))
            if part.type == "document" and (blocks := _inline_blocks(part.source)) is not None:
                unread.append([_Part(block.type, source=block.source) for block in blocks])
            elif part.type in _IMAGE_TYPES and not _is_other_file(part.image_url):
                media.images += 1
                media.size += len(part.image_url) or len(part.source)
                if part.detail not in _SCALED and not _is_scaled(part.image_url):
                    media.full_size_images.append(part.image_url)
            elif part.type not in _TEXT_TYPES:
                fields = (part.source, part.file, part.file_data, part.input_audio, part.image_url)
                given = [value for value in fields if value]
                is_inline = len(given) == 1 and not (part.file_id or part.file_url)
                media.attachments.append(given[0] if is_inline else Raw(b"null"))
                media.size += sum(map(len, given))
    return media


def _inline_blocks(source: Raw) -> list[_Block] | None:
    """Return the blocks of a document that is written out in the request, or None for a file."""
    try:
        content = _decode_source(source).content
    except msgspec.DecodeError:
        return None
    return content if isinstance(content, list) else []


def _is_scaled(image_url: Raw) -> bool:
    """True if the `detail` inside a chat request's `image_url` asks for the image to be scaled down."""
    try:
        return _decode_image_url(image_url).detail in _SCALED
    except msgspec.DecodeError:
        return False


def _is_other_file(image_url: Raw) -> bool:
    """True if an image's `data:` URL holds a PDF, audio, video or text, as Gemini allows."""
    head = bytes(memoryview(image_url)[:_URL_HEAD])
    return any(b'"data:%b' % kind in head for kind in (b"application/pdf", b"audio", b"video", b"text"))
