"""Trains and measures the speech detector that both carriers share."""
