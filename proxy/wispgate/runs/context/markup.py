"""Breaks the Markdown and HTML that would make a page fetch an address, by inserting spaces.

Every such construct needs one of three pairs of characters, and no renderer accepts a space inside them:

    ![    a Markdown image, of any form
    ]:    a link definition, which could give an address to an image written earlier
    <a    an HTML tag, with any letter

Each pair is broken unless the few characters around it prove it harmless. Code is not exempt, since renderers
disagree on where code begins and ends. In most languages the space changes nothing.
"""

import re
from collections.abc import Callable

IsAllowed = Callable[[str], bool]
"""Says whether a page may fetch an address."""

MAX_HELD = 2048
"""The most characters that are held back. A longer image or tag is broken."""

_SPECIAL = re.compile(r"\[|(?<=\]):|<(?=[A-Za-z]|\Z)")
# A definition begins its line, so these are none: `list[int]:`, `in [1, 2]:`, `//[::1]:80`, `**[Note]:**`.
_MID_SENTENCE = re.compile(r"""(?:[\w\])({/@="'`]|\w |\*\*)\Z""")

# How far a tag or an image may reach. Both stop at further openers, which keeps the time linear.
_TAG_EXTENT = re.compile(r"(?:<[^<>\n]*){1,5}(?P<end>>)?")
_IMAGE_EXTENT = re.compile(r"\[[^\[\]\n]*(?:\](?:\([^\[)\n]*(?P<end>\))?)?)?")

# Without the characters on which Markdown and URL parsers disagree, such as `\`, or `@` in the host.
_ADDRESS = r"https?://[A-Za-z0-9.-]+(?::[0-9]+)?(?:[/?#][A-Za-z0-9_.~:/?#@&+,;=%-]*)?"
_LABEL = r"[\w .,:/#%+?!'-]*"
_IMAGE = re.compile(rf'\[[^\[\]\\`<>|$"\r]*\]\((?P<address>{_ADDRESS})(?: "{_LABEL}")?\)')

# With no `=`, a tag has no attribute that could hold an address: `List<String>`, `<br>`, `<ada@example.com>`.
_BARE_TAG = re.compile(r"""<(?:[\w .,:&'"?*@/#%+|()<-]|\[\])*>""")
# These load what is inside them, or would load the `href` of a link that a renderer put there.
_NEVER_BARE = re.compile(r"<(?:script|style|base|link|svg|image|feimage|use)(?![A-Za-z0-9])", re.IGNORECASE)
_ATTRIBUTE = re.compile(r' +([A-Za-z-]+)="([^"]*)"')
_PLAIN_TAG = re.compile(rf"<(?P<name>[A-Za-z][A-Za-z0-9]*)(?:{_ATTRIBUTE.pattern})+ */?>")
_INERT_ATTRIBUTES = frozenset(
    {"align", "alt", "charset", "class", "classname", "colspan", "for", "height", "id", "lang", "name"}
    | {"placeholder", "role", "rowspan", "target", "title", "type", "value", "width"}
)


def allow_nothing(address: str) -> bool:
    return False


class MarkupFilter:
    """Filters one part of a reply as it streams. The output doesn't depend on how the input was split.

    A part is safe beside any other, so a client may show the parts apart or joined.
    """

    def __init__(self, is_allowed: IsAllowed = allow_nothing) -> None:
        self.breaks: list[int] = []
        """The offsets in the input before which a space was inserted."""
        self._is_allowed = is_allowed
        self._held = ""
        self._offset = 0
        # What a client shows before this part is unknown, so assume the worst.
        self._before = "!"
        self._may_be_definition = True

    def feed(self, piece: str, *, is_last: bool = False) -> str:
        """Return the text that is ready. The rest is held until it is known to be harmless or not."""
        text = self._before + self._held + piece
        start = copied = len(self._before)
        end = len(text)
        breaks = []
        for special in _SPECIAL.finditer(text, start):
            position = special.start()
            is_harmless = self._is_harmless(text, position, is_last)
            if is_harmless is None:
                end = position
                break
            if not is_harmless:
                breaks.append(position + 1 if special[0] == "<" else position)
        if is_last and text.endswith("]") and self._may_be_definition:
            breaks.append(end)  # The next part might begin with a colon.

        pieces = []
        for position in breaks:
            pieces.append(text[copied:position])
            copied = position
        pieces.append(text[copied:end])
        self.breaks += (self._offset + position - start for position in breaks)
        self._offset += end - start
        self._before = text[max(0, end - 2) : end]
        self._held = text[end:]
        return " ".join(pieces)

    def _is_harmless(self, text: str, position: int, is_last: bool) -> bool | None:
        """Judge the special character at `position`. Return None if that takes more text."""
        if text[position] == ":":
            return not self._may_be_definition
        if text[position] == "[":
            self._may_be_definition = not _MID_SENTENCE.search(text, max(0, position - 2), position)
            if text[position - 1] != "!":
                return True
            if position == 1 and not self._offset:
                return False  # The `!` is only assumed, and a link needn't wait.
        is_tag = text[position] == "<"
        extent = (_TAG_EXTENT if is_tag else _IMAGE_EXTENT).match(text, position, position + MAX_HELD)
        assert extent
        if extent["end"]:
            return self._is_harmless_tag(extent[0]) if is_tag else self._is_allowed_image(extent[0])
        may_go_on = extent.end() == len(text) and len(extent[0]) < MAX_HELD and not is_last
        return None if may_go_on else False

    def _is_allowed_image(self, image: str) -> bool:
        match = _IMAGE.fullmatch(image)
        return bool(match and self._is_allowed(match["address"]))

    def _is_harmless_tag(self, tag: str) -> bool:
        if _NEVER_BARE.match(tag):
            return False
        if plain := _PLAIN_TAG.fullmatch(tag):
            element = plain["name"].lower()
            attributes = _ATTRIBUTE.findall(tag)
            return all(self._is_inert(element, name.lower(), value) for name, value in attributes)
        return bool(_BARE_TAG.fullmatch(tag))

    def _is_inert(self, element: str, attribute: str, value: str) -> bool:
        if (element, attribute) == ("a", "href"):
            return bool(re.fullmatch(_ADDRESS, value))
        if (element, attribute) == ("img", "src"):
            return bool(re.fullmatch(_ADDRESS, value)) and self._is_allowed(value)
        return attribute in _INERT_ATTRIBUTES and bool(re.fullmatch(_LABEL, value))


def filter_text(text: str, is_allowed: IsAllowed = allow_nothing) -> str:
    """Filter one complete part."""
    return MarkupFilter(is_allowed).feed(text, is_last=True)


def escape_json(text: str) -> str:
    """Make one line of a JSON object harmless without changing its value, by escapes instead of spaces."""
    markup = MarkupFilter()
    markup.feed(text, is_last=True)
    characters = list(text)
    for position in markup.breaks:
        # Both can occur only inside a string. A definition can't begin in the middle of a line.
        if position and text[position - 1] in "<!":
            characters[position - 1] = f"\\u{ord(text[position - 1]):04x}"
    return "".join(characters)
