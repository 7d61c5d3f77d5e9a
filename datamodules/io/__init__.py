"""Finding, downloading, opening and caching a data set's files."""
