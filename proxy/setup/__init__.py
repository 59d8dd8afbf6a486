"""Getting agents onto a gateway: installs, background processes, services and checks."""
