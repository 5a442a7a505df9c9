"""The routes for runs and approvals."""
