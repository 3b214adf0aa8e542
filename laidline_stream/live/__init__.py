"""Scores many live streams from an event loop."""
