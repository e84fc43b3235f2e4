"""The `workerwatch` command."""

from workerwatch.cli.group import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
