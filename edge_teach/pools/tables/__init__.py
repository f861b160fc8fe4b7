"""CSV text and data frames become a Pool. Only a table imports these, and pandas with them."""
