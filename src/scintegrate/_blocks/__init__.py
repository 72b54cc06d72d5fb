"""Any storage as checked blocks of rows, and the cache that holds them."""
