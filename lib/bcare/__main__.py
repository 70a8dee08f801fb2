import sys

from bcare.cli import main

sys.exit(main())
