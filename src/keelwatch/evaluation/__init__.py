"""Scenario runs before a deployment. It reports to a server only through the API."""
