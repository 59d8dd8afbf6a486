"""`trimtab replay`: from log files to a table."""
