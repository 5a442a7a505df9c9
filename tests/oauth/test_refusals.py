"""Which answers of an authorization server end a grant."""

import pytest

from wispgate.net.egress import FetchResult
from wispgate.oauth.http import OAuthError, parse_response


@pytest.mark.parametrize(
    ("status", "body", "refusal"),
    [
        (400, b'{"error": "invalid_grant"}', "invalid_grant"),
        (400, b'{"error": "Invalid refresh token"}', "invalid_grant"),
        (401, b"No.", "invalid_client"),
        (200, b'{"error": "bad_refresh_token"}', "bad_refresh_token"),
        (400, b'{"error": "temporarily_unavailable"}', None),
        (403, b"<p>Are you human?</p>", None),
        (503, b'{"error": "invalid_grant"}', None),
    ],
)
def test_a_refusal_is_told_from_an_outage(status, body, refusal):
    with pytest.raises(OAuthError) as failure:
        parse_response(FetchResult(status=status, headers={}, body=body, url=""), "give a token")
    assert failure.value.refusal == refusal
