"""What to do with a conversation, with no I/O."""
