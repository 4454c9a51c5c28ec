"""From a path to checked, undecoded records: finding shards, opening them and reading at any offset."""
