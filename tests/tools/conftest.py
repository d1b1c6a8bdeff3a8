from fake_clock import brief, fake  # noqa: F401
