"""Adds a mark to speech."""
