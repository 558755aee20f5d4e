"""Each module has `FILES`, `build(report)` and a template. `report/page.py` orders them."""
