"""The listener that counts memory traffic."""
