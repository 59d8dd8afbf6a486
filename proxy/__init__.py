"""The application: server, relay, background work and command line."""
