"""What a store's images can tell. Each analysis is a function from a `Snapshot` to a DataFrame."""
