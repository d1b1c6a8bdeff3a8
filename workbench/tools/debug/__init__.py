"""Records a threadgroup, to be stepped through."""
