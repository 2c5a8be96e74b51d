"""Memory over a long run: the letter model for 100,000 small steps, logging, validating and saving all the way."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorlite.store.database import reading

STEPS = int(os.environ.get("TENSORLITE_TEST_STEPS", 100_000))
FLAGS = "--adam --dropout --mut-on-learn --batch-size 4 --shards 2 --limit 40000 --eval-every 2000 --save-every 1000"
FLAGS += " --no-auto"


def resident_mb(pid):
    """Memory of the process's own: the pages of mapped data files come and go with the system's cache."""
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) / 1024 for line in status if line.startswith("RssAnon")), None)


def run() -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "tensorlite", "train", *FLAGS.split(), "--steps", str(STEPS), "--out", out]
        readings = []
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with reading(Path(out)) as database:
                    (step,) = database.execute("select coalesce(max(step), 0) from steps").fetchone()
                if step < STEPS and (size := resident_mb(process.pid)):
                    readings.append((step, size))
                time.sleep(0.5)
        if process.returncode:
            raise SystemExit(f"the run failed: {' '.join(command)}")
    fifths = [[size for step, size in readings if step > 0 and 5 * step // STEPS == fifth] for fifth in range(5)]
    peaks = [max(sizes) for sizes in fifths if sizes]
    print(f"peak memory in each fifth of {STEPS:,} steps: {', '.join(f'{peak:.1f}' for peak in peaks)} MB")
    print(f"last over first: {peaks[-1] / peaks[0]:.3f}")
