"""Magics, widgets and plots, with no logic of their own."""
