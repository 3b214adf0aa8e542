"""Proof that others can check: signed reports, cards, and asking an issuer about its marks."""
