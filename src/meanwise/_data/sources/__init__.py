"""One `RowSource` per storage location: main memory, files and Dask."""
