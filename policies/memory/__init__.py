"""Long-term memory: what is kept, how it is digested, and what comes back."""
