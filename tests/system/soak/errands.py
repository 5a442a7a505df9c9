"""What a client comes for, and what goes wrong on the way. The seed and a number decide both."""

import random
import threading
from dataclasses import dataclass, field

READS = ("http_read", "modern__read", "legacy__read")
WRITES = ("http_write", "modern__write", "legacy__write")
TIGHT_KEYS = 16
_ERRANDS_TO_A_TIGHT_KEY = 50

# A place, and what happens there. At "client leaves" the peer waits until the client has gone.
AT_THE_MODEL = [("model", what) for what in ("stall", "cut", "refusal", "no usage", "client leaves")]
AT_A_TOOL = [(place, what) for place in ("read", "write") for what in ("stall", "cut", "client leaves")]


@dataclass(eq=False)
class Errand:
    name: str
    key: str
    """The name of its key: `relay`, `allow`, `confirm`, `approve` or `tight-N`."""
    replica: int = 0
    route: str = "chat"
    """Or `messages`, `responses`, or `mcp`, where it is one call of a tool."""
    stream: bool = False
    steps: tuple = ()
    """The tools that the model calls, one a round."""
    mishap: tuple | None = None
    is_keyed: bool = False
    """Whether it has an Idempotency-Key."""
    has_twin: bool = False
    """Whether both replicas get it at once."""
    in_background: bool = False
    in_dialog: bool = False
    consents: bool = True
    is_free: bool = False

    began: float = 0
    ended: float = 0
    ending: str = ""
    answers: list = field(default_factory=list)
    """The status and error code of each attempt."""
    run_ids: set = field(default_factory=set)
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    _once: threading.Lock = field(default_factory=threading.Lock)

    @property
    def model(self):
        """Its own name under a wildcard, so that the provider and the audit log both say whose a call is."""
        kind = "free" if self.is_free else "impatient" if self.mishap == ("model", "stall") else "patient"
        return f"{kind}/{self.name}"

    @property
    def last_words(self):
        return f"That is all for {self.name}."

    @property
    def leaves(self):
        return bool(self.mishap) and self.mishap[1] == "client leaves"

    def befalls(self, place):
        """What goes wrong at this place. Only the first time, so that a retry can succeed."""
        if self.mishap and self.mishap[0] == place and self._once.acquire(blocking=False):
            return self.mishap[1]
        return None

    def pause(self):
        self.reached.set()
        self.released.wait(60)


def draw(seed, number):
    dice = random.Random(f"{seed}/{number}")
    tight = f"tight-{number // _ERRANDS_TO_A_TIGHT_KEY % (TIGHT_KEYS // 2) * 2 + dice.randrange(2)}"
    key = dice.choice(["relay", "relay", "allow", "allow", "confirm", "confirm", "approve", tight])
    errand = Errand(f"e{number}", key, replica=dice.randrange(2), stream=dice.random() < 0.6)
    mishaps = AT_THE_MODEL
    if has_tools(key):
        errand.steps = (dice.choice(READS), *dice.choices(WRITES, k=dice.choice([1, 1, 2])))
        errand.is_keyed = dice.random() < 0.5
        errand.consents = dice.random() < 0.8
        manner = dice.choice(["plain", "plain", "twin", "background"])
        errand.in_dialog = key == "confirm" and manner == "plain"
        errand.has_twin = errand.is_keyed and manner == "twin"
        errand.in_background = manner == "background"
        mishaps = AT_THE_MODEL + AT_A_TOOL * 2
    if dice.random() < 0.45:
        errand.mishap = dice.choice(mishaps)
    if errand.leaves:
        errand.in_dialog = errand.has_twin = False
    if not (errand.in_dialog or errand.in_background):
        errand.route = dice.choice(["chat", "messages", "responses", "mcp" if errand.steps else "chat"])
    if errand.route == "mcp":
        place = errand.mishap[0] if errand.mishap else "write"
        errand.steps = (errand.steps[0 if place == "read" else 1],)
        errand.mishap = None if place == "model" else errand.mishap
        errand.is_keyed = errand.has_twin = False
    return errand


def has_tools(key):
    """Every other tight key has them."""
    return int(key.removeprefix("tight-")) % 2 == 1 if key.startswith("tight-") else key != "relay"
