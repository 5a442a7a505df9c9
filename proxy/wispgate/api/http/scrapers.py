"""Who may read metrics without being a caller."""

import hmac
from typing import Any

from wispgate.access.keys import hash_of
from wispgate.api.http.client_ip import address_of
from wispgate.api.http.context import visit_of


def is_scraper(scope: Any) -> bool:
    """A wrong token goes on to be tried as a key, which is where the brake counts it."""
    visit = visit_of(scope)
    settings, hashed = visit.gateway.config.settings, hash_of(visit.credential)
    if settings.metrics.public:
        return True
    if not (settings.metrics.token and hmac.compare_digest(hashed, hash_of(settings.metrics.token))):
        return False
    visit.gateway.brake.admit_guessable(address_of(scope), hashed, settings.limits.auth_failures_per_minute)
    return True
