def pytest_collectstart(collector):
    """Warnings and download notices differ between machines."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr",)
