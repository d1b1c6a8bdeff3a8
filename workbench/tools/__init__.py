"""Check, profile, bench, compare and tune. Plain data comes out."""
