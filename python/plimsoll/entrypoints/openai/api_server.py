"""`python -m plimsoll.entrypoints.openai.api_server --model MODEL` is `plimsoll serve MODEL`."""

import sys

from ...__main__ import main

if __name__ == "__main__":
    sys.argv.insert(1, "serve")
    main()
