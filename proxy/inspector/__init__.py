"""The page that shows what the gateway does."""
