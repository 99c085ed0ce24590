"""Statistics, ranking and winners of a sweep's runs."""
