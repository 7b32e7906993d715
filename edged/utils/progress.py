"""Progress bars."""

import threading

from tqdm import tqdm

__all__ = ["tqdm"]

# tqdm's default lock is a multiprocessing lock. From Python 3.14, that starts a resource tracker
# process, which warns of a leaked semaphore at exit.
tqdm.set_lock(threading.RLock())
