"""Samples: their types, their rates, and whether they are audio at all."""
