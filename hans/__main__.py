import sys

from hans.cli.main import main

sys.exit(main())
