"""Cut the rows' images, and write the rows as Parquet shards."""
