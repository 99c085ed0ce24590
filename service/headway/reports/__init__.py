"""Text, tables, charts and HTML that present a sweep."""
