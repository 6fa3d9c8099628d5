"""What this machine can run, whether it runs it correctly and how fast, and how to fix what it cannot."""
