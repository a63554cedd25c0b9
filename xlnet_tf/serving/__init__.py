"""Exports, and the client and server that speak to them."""
