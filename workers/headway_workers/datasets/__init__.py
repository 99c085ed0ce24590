"""Dataset readers and generators. torch is imported lazily, and only to download or generate data."""
