"""Who may use the gateway, and with whose key."""
