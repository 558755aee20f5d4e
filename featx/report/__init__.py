"""Contact sheets, plots and the HTML report."""
