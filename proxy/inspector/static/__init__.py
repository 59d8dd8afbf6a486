"""The page, as it is served: there is no build step."""
