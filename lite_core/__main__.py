import sys

from lite_core.cli import main

sys.exit(main())
