"""Reading data sets in place: folders, archives, Parquet and tables, on disk or in an object store."""
