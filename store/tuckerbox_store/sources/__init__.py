"""Parquet files that a job reads from where they lie: in a shared folder, or in S3."""
