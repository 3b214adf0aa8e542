"""Tells speech from tones, music and noise, at any level. Both carriers count speech by it."""
