"""For each of the zoo's models, in fresh processes: what compiling adds to a short run, and the run's peak memory."""

import sys
import tempfile
import time

STEPS = 20


def run():
    from tests import zoo
    from tests.benchmarks.speed import peak_megabytes
    from tests.benchmarks.zoo import chosen

    for name in chosen(zoo.MODELS):
        command, times, peaks = [sys.executable, "-m", __spec__.name, name], [], []
        with tempfile.TemporaryDirectory() as cache:
            for _ in ("cold", "warm"):
                start = time.perf_counter()
                peaks.append(peak_megabytes(["env", f"NUMBA_CACHE_DIR={cache}", *command]))
                times.append(time.perf_counter() - start)
        memory = f"{peaks[0]:.0f} MB cold, {peaks[1]:.0f} MB warm, PyTorch {peak_megabytes([*command, 'peer']):.0f} MB"
        print(f"{name:<16} {times[0] - times[1]:4.1f} s more when cold; {memory}", flush=True)


if __name__ == "__main__":  # each side imports only its own library, and holds only the images that it trains on
    if sys.argv[2:]:
        from tests.benchmarks import peer

        step = peer.stepper(sys.argv[1], 64, 2, "channels-last", rows=64 * STEPS)
        for _ in range(STEPS):
            step()
    else:
        from tests.benchmarks.zoo import fit

        fit(sys.argv[1], STEPS)
