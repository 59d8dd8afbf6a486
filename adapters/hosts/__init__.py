"""The agents that trimtab can be installed into, and their configuration files."""
