"""Sockets, and who may send to them."""
