import os

os.environ["MVMISS_EXPECT"] = "1"  # turns on `report.expect`, which a reader's own settings must not trip


def pytest_collectstart(collector):
    """Warnings, download notices and the floats in tables differ between machines."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr", "text/html")
