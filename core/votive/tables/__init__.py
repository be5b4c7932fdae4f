"""Read and write tables: CSV, TSV, JSON Lines, JSON, Excel and Parquet."""
