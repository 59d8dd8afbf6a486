"""Changing one value in a configuration file, and leaving the rest of its text as its owner wrote it."""
