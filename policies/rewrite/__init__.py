"""Taking old work out of the prompt: when that pays, what must stay, and what stands in its place.

review.py says when. bearings.py and selection.py say what, and rewriter.py carries it out in the words of notes.py.
"""
