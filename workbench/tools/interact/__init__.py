"""`k.interact`: controls for a kernel's values, and pictures that follow them."""
