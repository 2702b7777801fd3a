"""The cards and buttons that pages are put together from, each with the actions that it calls."""
