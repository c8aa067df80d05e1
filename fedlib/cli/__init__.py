"""The `fedlib` command, which `main` assembles from the other modules."""
