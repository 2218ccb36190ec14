"""Readers for CSV, Excel, Parquet and .npy files, and directories of them."""
