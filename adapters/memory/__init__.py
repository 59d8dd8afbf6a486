"""Where memory is kept: SQL tables, the job queue and vector indexes."""
