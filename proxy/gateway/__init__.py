"""The way of a request to an upstream and back. request.py tells it in order."""
