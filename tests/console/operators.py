"""An operator's browser as far as HTTP shows it, and an issuer that says whatever a test wants."""

from http.cookies import SimpleCookie
from urllib.parse import parse_qsl

import httpx

from tests.support.gateway import MASTER_KEY
from tests.support.issuer import DISCOVERY, KEYS, Issuer

PUBLIC_URL = "https://gateway.example.com/ai"
ADA, KIM = "ada@example.com", "kim@example.com"
CLIENT = {"client_id": "console", "client_secret": "console-secret-3f9a1c7e52d8"}


class Browser:
    """Keeps its own cookies, and takes them to whichever replica it is pointed at."""

    def __init__(self, gateway):
        self.gateway, self.cookies, self.csrf = gateway, SimpleCookie(), ""

    def request(self, method, url, headers=None, **options):
        cookie = "; ".join(f"{name}={each.value}" for name, each in self.cookies.items())
        usual = {"cookie": cookie, "x-wispgate-csrf": self.csrf, "host": "gateway.example.com"}
        headers = {name: value for name, value in (usual | (headers or {})).items() if value}
        answer = self.gateway.http.request(method, url.removeprefix(PUBLIC_URL), headers=headers, **options)
        self.gateway.http.cookies.clear()
        for line in answer.headers.get_list("set-cookie"):
            self.cookies.load(line)
        return answer

    def get(self, url, headers=None, **query):
        return self.request("GET", url, headers, params=query or None)

    def post(self, url, **body):
        return self.request("POST", url, json=body)

    def session(self):
        session = self.get("/console/session").raise_for_status().json()
        self.csrf = session["csrf"] or self.csrf
        return session

    def with_master_key(self, key=MASTER_KEY):
        self.csrf = self.post("/console/session", master_key=key).raise_for_status().json()["csrf"]
        return self

    def through(self, issuer, email=ADA, **claims):
        self.ended_at = self.get(issuer.answer_for(self, email, **claims)).headers["location"]
        self.session()
        return self

    @property
    def is_admitted(self):
        status = self.get("/key/list").status_code
        assert status in (200, 401)
        return status == 200


class PliantIssuer(Issuer):
    def __init__(self):
        super().__init__()
        self.id_tokens, self.user_info = [], {}
        self.metadata = {
            "issuer": self.iss,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "userinfo_endpoint": f"{self.url}/me",
            "jwks_uri": self.url + KEYS,
        }
        self.handlers = {
            DISCOVERY: lambda exchange: exchange.reply(self.metadata),
            "/token": lambda exchange: exchange.reply({"id_token": self.id_tokens[-1], "access_token": "at"}),
            "/me": lambda exchange: exchange.reply(self.user_info),
        }

    def console(self, *operators, **client):
        return {"oidc": {"issuer": self.iss, "operators": operators or [ADA, KIM]} | CLIENT | client}

    def answer_for(self, browser, email=ADA, **claims):
        """Begins a sign-in, and gives the address that the browser is sent back to."""
        asked = httpx.URL(browser.get("/console/oidc").headers["location"]).params
        usual = {"aud": asked["client_id"], "nonce": asked["nonce"], "email": email, "email_verified": True}
        self.id_tokens.append(self.token("person-1", **usual | claims))
        return f"{asked['redirect_uri']}?code=code-1&state={asked['state']}"

    @property
    def redemptions(self):
        """Each request for tokens, as its `Authorization` and its form."""
        asked = (each for each in self.requests if each.target == "/token")
        return [(each.headers.get("authorization"), dict(parse_qsl(each.body.decode()))) for each in asked]
