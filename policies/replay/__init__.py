"""What recorded conversations would have cost, under each mode and under the usual alternatives."""
