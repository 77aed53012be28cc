"""`python -m solune`, which is also how torchrun starts the command line."""

from solune.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
