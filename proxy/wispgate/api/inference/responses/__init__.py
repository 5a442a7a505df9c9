"""The Responses API, whose stored responses are views of runs."""
