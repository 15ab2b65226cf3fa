"""What the threads of one invocation know together about a model's provider."""

import math
import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from polyglot_harness.control import Control
from polyglot_harness.models.litellm.route import Route, plan_route
from polyglot_harness.settings import ModelSettings

_lock = threading.Lock()


@dataclass
class Server:
    """The cells of a grid, and an architect and its editor, all wait in one server's queue."""

    ended: list[float] = field(default_factory=list)  # when each call on which a model has worked ended
    last_token: float = -math.inf
    said: set[str] = field(default_factory=set)

    def tell_once(self, control: Control, line: str, topic: str = "") -> None:
        with _lock:
            if (topic or line) not in self.said:
                self.said.add(topic or line)
                control.notify(line)


@dataclass
class Provider:
    """Times are on the monotonic clock."""

    model: ModelSettings
    route: Route
    server: Server
    streams: bool
    streams_work: bool = False  # whether one has come whole, with its token counts
    ever_heard: bool = False  # whether anything has shown that a model server is there
    last_answer: float = -math.inf
    resume_at: float = -math.inf  # a Retry-After holds back every thread
    last_notice: float = -math.inf


_providers: WeakKeyDictionary[Control, dict[str, Provider]] = WeakKeyDictionary()


def provider_of(model: ModelSettings, control: Control) -> Provider:
    with _lock:
        known = _providers.setdefault(control, {})
        if repr(model) not in known:
            route = plan_route(model)
            shared = (other.server for other in known.values() if other.route.server == route.server)
            known[repr(model)] = Provider(model, route, next(shared, Server()), model.streaming)
        return known[repr(model)]
