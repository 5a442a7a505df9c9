"""Agents, with their prompts, skills and memory, and the operator's hooks. Start at `agent.py`."""
