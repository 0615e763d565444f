import sys

from jaxcode.cli import main

sys.exit(main())
