"""`serve.py CONFIG`: the Rust gateway in TensorZero's wheel, on a port of loopback that it chooses."""

import signal
import sys
from importlib.util import find_spec, module_from_spec

# Without running the package's own code, a Python client whose memory and start-up aren't the gateway's.
sys.modules["tensorzero"] = module_from_spec(find_spec("tensorzero"))

from tensorzero.tensorzero import _start_http_gateway  # noqa: E402

gateway = _start_http_gateway(
    config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
signal.pause()
