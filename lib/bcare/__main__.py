import sys

from bcare.commands.cli import main

sys.exit(main())
