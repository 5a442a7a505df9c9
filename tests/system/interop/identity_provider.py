"""A real OpenID Connect issuer for operators."""

import httpx

from tests.system.interop.oauth_peers import AuthorizationServer


class IdentityProvider(AuthorizationServer):
    def __init__(self, directory):
        super().__init__(directory, "identity_provider.mjs")

    def console(self, public_url, *operators, **client):
        """Registers a client, and gives the `console` of a config that uses it."""
        client["redirect_uris"] = [f"{public_url}/console/oidc/callback"]
        known = self._http.post("/reg", json=client).raise_for_status().json()
        credentials = {name: known[name] for name in ("client_id", "client_secret") if name in known}
        return {"oidc": {"issuer": self.url, "operators": operators} | credentials}

    def visit(self, url, **choices):
        """A person's part. Gives the address that they are sent back to."""
        url = httpx.URL(url)
        with httpx.Client(verify=False) as browser:  # Only plain http, and loading certificates is slow.
            while str(url).startswith(f"{self.url}/"):
                answer = browser.get(url, params=choices if "/interaction/" in url.path else None)
                assert answer.is_redirect, answer.text
                url = url.join(answer.headers["location"])
        return url
