"""Memory: how much is in use, since when, and who holds it. Plain data out."""
