"""Getting agents onto a gateway: installs, background processes, services and checks."""


class SetupError(Exception):
    """Something could not be set up. The message says what to do."""
