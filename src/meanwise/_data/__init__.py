"""The input layer: any container or file as blocks of rows, with its labels."""
