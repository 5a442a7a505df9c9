"""The look of the secret in an approval's link, by which it is found in any text."""

import re

PREFIX = "wga_"

# Wider than a secret, for one that was cut short, or that a client has escaped as Markdown.
_ANY = r"wga\\{0,4}_[0-9a-f]{25,56}"
IN_TEXT, IN_BYTES = re.compile(_ANY), re.compile(_ANY.encode())
