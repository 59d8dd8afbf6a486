"""The request path: plan, call the upstream, relay, answer recalls."""
