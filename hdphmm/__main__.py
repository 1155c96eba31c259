"""`python -m hdphmm`."""

import sys

from hdphmm.cli import main

if __name__ == "__main__":
    sys.exit(main())
