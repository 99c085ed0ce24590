"""Usage: python -m headway_workers.zygote LISTENER_DESCRIPTOR [MODULE ...]"""

import sys

from headway_workers.zygote.server import run_zygote

run_zygote(int(sys.argv[1]), sys.argv[2:])
