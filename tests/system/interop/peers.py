"""Where `make test-system` installs the Node peers, and how they are started."""

from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = HERE / "node_modules" / "@modelcontextprotocol"
# Some of them would listen on every interface.
NODE = ["node", "--require", str(HERE / "loopback.cjs")]


def script(package):
    return str(PACKAGES / package / "dist" / "index.js")
