"""The sidecar of an `exclusive` run. It does nothing, and so keeps the cards that it was given until the pod ends."""

import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pause()
