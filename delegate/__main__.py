"""`python -m delegate` is the `delegate` command."""

import sys

from .cli import main

sys.exit(main())
