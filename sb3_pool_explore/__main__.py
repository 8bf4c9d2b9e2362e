"""``python -m sb3_pool_explore`` is ``sb3-pool``."""

import sys

from sb3_pool_explore.cli import main

if __name__ == "__main__":
    sys.exit(main())
