"""Short summaries of plain means, which decide the comparisons that have no outliers."""
