"""Giving the model back what the gateway left out, without the client seeing it."""
