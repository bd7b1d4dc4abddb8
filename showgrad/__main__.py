"""`python -m showgrad`."""

from showgrad.cli import main

if __name__ == "__main__":
    main()
