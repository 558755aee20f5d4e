"""Speed beside other tools, and the accuracy results. Run them from the checkout."""
