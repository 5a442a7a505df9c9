"""Runs the real Claude Code and Codex against a gateway, in a home of their own and with no other traffic."""

import json
import os
import subprocess

from tests.support.servers import eventually
from tests.system.interop.peers import HERE

_PACKAGES = HERE / "node_modules"


class CodingAgent:
    """One user's installation. Each `ask` after the first goes on with the same conversation."""

    def __init__(self, directory, gateway, key, model, outside):
        """`outside` is a loopback server, which gets whatever the program would send to another host."""
        self.gateway, self.key, self.model, self._outside = gateway, key, model, outside
        self.home, self.project = directory / "home", directory / "project"
        self.home.mkdir()
        self.project.mkdir()
        self._has_begun = False

    def ask(self, prompt, *options, refused=()):
        """Returns the answer. Fails unless the statuses of the requests that were refused are `refused`."""
        start = len(self.gateway.log_lines())
        proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), self._outside.url)
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), "NO_PROXY": "127.0.0.1"}
        done = subprocess.run(
            ["node", *self._command(prompt, options)],
            cwd=self.project,
            env=environment | proxies | self._environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        self._has_begun = True
        assert done.returncode == 0, done.stdout + done.stderr
        requests = self._requests_since(start)
        assert [each["status"] for each in requests if each["status"] >= 400] == list(refused), requests
        assert [each.target for each in self._outside.requests] == []
        return done.stdout.strip()

    def _requests_since(self, start):
        # A request is logged after it is answered, so a later one marks the end.
        marker = self.gateway.get("/v1/models", self.key).headers["x-request-id"]
        eventually(lambda: marker in self.gateway.log)
        lines = [line for line in self.gateway.log_lines()[start:] if line["event"] == "request"]
        assert len(lines) > 1
        return lines


class ClaudeCode(CodingAgent):
    def _command(self, prompt, options):
        # The package's install script would replace this launcher, but CI runs none.
        launcher = _PACKAGES / "@anthropic-ai" / "claude-code" / "cli-wrapper.cjs"
        resuming = ["--continue"] if self._has_begun else []
        return [launcher, "--print", prompt, "--model", self.model, *resuming, *options]

    def _environment(self):
        off = ("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER")
        return {
            "ANTHROPIC_BASE_URL": self.gateway.url,
            "ANTHROPIC_AUTH_TOKEN": self.key,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        } | dict.fromkeys(off, "1")


class Codex(CodingAgent):
    def _command(self, prompt, options):
        settings = {
            "model": self.model,
            "model_provider": "wispgate",
            "model_providers.wispgate.name": "Wispgate",
            "model_providers.wispgate.base_url": f"{self.gateway.url}/v1",
            "model_providers.wispgate.env_key": "WISPGATE_KEY",
            "model_providers.wispgate.request_max_retries": 0,
            "model_providers.wispgate.stream_max_retries": 0,
            # Its sandbox needs user namespaces, which containers often lack. The tests script every command.
            "sandbox_mode": "danger-full-access",
            "check_for_update_on_startup": False,
            "analytics.enabled": False,
            "feedback.enabled": False,
            "features.plugins": False,
        }
        overrides = [f"--config={name}={json.dumps(value)}" for name, value in settings.items()]
        resuming = ["resume", "--last"] if self._has_begun else []
        launcher = _PACKAGES / "@openai" / "codex" / "bin" / "codex.js"
        return [launcher, "exec", "--skip-git-repo-check", *overrides, *options, *resuming, prompt]

    def _environment(self):
        return {"WISPGATE_KEY": self.key}
