"""Long-term memory as a service: its background work and HTTP routes."""
