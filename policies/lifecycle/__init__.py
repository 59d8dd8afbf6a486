"""Tasks: where they end, when they may leave the prompt, and the records that they leave."""
