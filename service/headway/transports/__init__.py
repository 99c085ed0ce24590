"""Access to sweeps for the CLI, the client and the API: in a local database, or over HTTP."""
