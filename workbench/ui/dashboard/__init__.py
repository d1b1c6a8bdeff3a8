"""The live dashboard, and captures in a notebook."""
