"""LiteLLM's proxy, in Python, with no keys, database or log."""

import json
from dataclasses import replace

from bench.answers import MODEL
from bench.plan import Plan
from bench.subjects.peer import PythonPeer

_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_ENVIRONMENT = {
    **{f"LITELLM_LOCAL_{each}": "True" for each in _DOWNLOADS},
    "LITELLM_TELEMETRY_DISABLED": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it would read any .env above it
    "LITELLM_LOG": "ERROR",
    # By default, it keeps at most 500 streams open to one provider.
    "AIOHTTP_CONNECTOR_LIMIT": "2000",
    "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "2000",
}


class LiteLLM(PythonPeer):
    id, name = "litellm", "LiteLLM"
    health_path = "/health/liveliness"

    def adapt(self, plan: Plan) -> Plan:
        """One core can't keep its pace with more streams."""
        return replace(super().adapt(plan), paced_streams=min(plan.paced_streams, 16))

    def environment(self) -> dict[str, str]:
        return super().environment() | _ENVIRONMENT

    def prepare(self, port: int) -> list[str]:
        params = {"model": f"openai/{MODEL}", "api_base": self.provider_url, "api_key": "unused"}
        # With a price, as for a model that it knows. Without, every request would search for one and fail.
        params |= {"input_cost_per_token": 0.0001, "output_cost_per_token": 0.0004}
        settings = {
            "model_list": [{"model_name": MODEL, "litellm_params": params}],
            # It checks no key, like the other peers. All that it can reach is the mock.
            "general_settings": {"dangerously_permit_weak_or_unset_master_key": True},
        }
        config = self.directory / "litellm.yaml"
        config.write_text(json.dumps(settings))
        return [self.program("litellm"), "--config", str(config), "--host", "127.0.0.1", "--port", str(port)]
