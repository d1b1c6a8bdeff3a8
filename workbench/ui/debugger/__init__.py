"""The widget that steps through a trace."""
