"""One shard's state: its keys and formats, its RocksDB, and the ledger that the rules work on."""
