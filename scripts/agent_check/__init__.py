"""The parts of check_agents.py: a scripted provider, and how each real agent is set up and driven."""
