"""The parts of make_state_fixture.py: each makes one kind of stored data."""
