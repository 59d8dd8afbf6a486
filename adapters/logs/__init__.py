"""Readers for the logs that agents keep."""
