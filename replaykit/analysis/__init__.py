"""Questions about runs. Plans go to a pool and cassettes come back; nothing here knows of processes."""
