"""The home directory's permissions, and detection of a full disk."""
