"""The proxies that are measured. To add one, subclass `Subject` or `Peer` and list it here."""

from bench.subjects.bare import BareRelay
from bench.subjects.base import Subject
from bench.subjects.litellm import LiteLLM
from bench.subjects.nginx import Nginx
from bench.subjects.portkey import Portkey
from bench.subjects.tensorzero import TensorZero
from bench.subjects.wispgate import WispgateOnRedis, WispgateOnSqlite

GATEWAYS = (WispgateOnSqlite, WispgateOnRedis)
"""Those that the targets apply to."""

PEERS = (TensorZero, Portkey, LiteLLM)
SUBJECTS: tuple[type[Subject], ...] = (*GATEWAYS, BareRelay, Nginx, *PEERS)
