"""Speaker diarization at default settings: error rates with a ±0.25 s collar and overlap ignored, and speed.

Usage: python -m benchmarks.diarization [hour] [real] [voices] [--seeds 5] [--conversations 10]

`real` needs the data in ../shared. `voices` uses whichever kinds of voice in conversations.py are installed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.conversations import conversation, voices
from hdphmm import diarize
from hdphmm.diarization import error_rate, read_rttm, write_rttm

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def header(*names):
    print(f"\n| {' | '.join(names)} |\n|{' --- |' * len(names)}")


def row(*cells):
    print(
        f"| {' | '.join(f'{cell:.1%}' if isinstance(cell, float) else str(cell) for cell in cells)} |",
        flush=True,
    )


def median_run(truth, seeds, *source, **options):
    """Of the runs from several seeds, the one with the median error rate."""
    results = [diarize(*source, seed=seed, progress=False, **options) for seed in range(seeds)]
    return sorted(results, key=lambda result: result.score(truth).total)[seeds // 2]


def real(options):
    """Each recording, beside the baseline that gives the same detected speech to one speaker."""
    if not DATA.is_dir():
        return print(f"Skipped the real recordings: {DATA} is absent.")
    header(
        *("recording", "error", "miss", "false alarm", "confusion", "speakers (true)", "one speaker"),
        *("given the speech", "one speaker, given the speech", "given the speech and the count"),
    )
    cases = [(DATA / "ami_xvectors/ES2005a_lda128.csv", DATA / "ami_xvectors/reference.rttm")]
    for folder in ("pyannote_sample", "ami_excerpts"):
        cases += [(path, path.with_suffix(".rttm")) for path in sorted((DATA / folder).glob("*.wav"))]
    for path, reference in cases:
        truth = read_rttm(reference)
        count = truth.speaker.nunique()
        result, given = (median_run(truth, options.seeds, path, speech=speech) for speech in (None, truth))
        alone = [error_rate(truth, own.turns.assign(speaker="all")).total for own in (result, given)]
        told = "too short"
        if given.posterior is not None and (truth.end - truth.start).sum() > 2 * count:
            told = median_run(truth, options.seeds, path, speech=truth, speakers=count).score(truth).total
        found = f"{result.n_speakers} ({count})"
        row(path.stem, *result.score(truth)[:4], found, alone[0], given.score(truth).total, alone[1], told)


def made_up(options):
    """Five-minute conversations of 2, 3, ... voices in rotation, and then one voice alone."""
    header("voices", "speakers", "median error", "mean", "worst", "right count", "count for one voice")
    for kind in options.kinds:
        most = min(len(voices(kind)), 6)
        if most < 2:
            print(f"Skipped {kind}: its voices are not installed.", file=sys.stderr)
            continue
        errors, right = [], 0
        for seed in range(options.conversations):
            count = 2 + seed % (most - 1)
            samples, rate, truth = conversation(kind, count, 300, 200 + seed)
            result = median_run(truth, options.seeds, samples, rate)
            errors.append(result.score(truth).total)
            right += result.n_speakers == count
        alone = [
            diarize(*conversation(kind, 1, 300, seed)[:2], progress=False).n_speakers for seed in range(2)
        ]
        summary = (np.median(errors), np.mean(errors), max(errors))
        row(kind, f"2 to {most}", *summary, f"{right} of {len(errors)}", ", ".join(map(str, alone)))


def hour(_):
    """A fresh process reads an hour of WAV and writes its RTTM. Compiled kernels are already cached."""
    script = "import hdphmm, sys; hdphmm.diarize(sys.argv[1], progress=False).write_rttm(sys.argv[2])"
    # A child's peak memory starts at its parent's, so the sound is made in a process of its own.
    maker = "from benchmarks.diarization import write_hour; import sys; write_hour(sys.argv[1])"
    with tempfile.TemporaryDirectory() as folder:
        sound, out = Path(folder, "hour.wav"), Path(folder, "found.rttm")
        subprocess.run([sys.executable, "-c", maker, sound], check=True, cwd=Path(__file__).parents[1])
        began = time.perf_counter()
        usage = os.wait4(subprocess.Popen([sys.executable, "-c", script, sound, out]).pid, 0)[2]
        elapsed, found, truth = (
            time.perf_counter() - began,
            read_rttm(out),
            read_rttm(sound.with_suffix(".rttm")),
        )
    header("audio", "elapsed", "CPU", "peak memory", "error", "speakers (true)")
    costs = (
        f"{elapsed:.0f} s",
        f"{usage.ru_utime + usage.ru_stime:.0f} s",
        f"{usage.ru_maxrss / 1e6:.2f} GB",
    )
    row("1 hour, 16 kHz", *costs, error_rate(truth, found).total, f"{found.speaker.nunique()} (5)")


def write_hour(path):
    samples, rate, truth = conversation("formant", 5, 3_600, 0)
    soundfile.write(path, samples / np.abs(samples).max(), rate)
    write_rttm(truth, Path(path).with_suffix(".rttm"), "hour")
    diarize(samples[: 60 * rate], rate, progress=False)  # Fills the cache of kernels.


if __name__ == "__main__":
    # In this order, the hour is measured while this process is still small.
    parts = {"hour": hour, "real": real, "voices": made_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--conversations", type=int, default=10)
    parser.add_argument("--kinds", nargs="+", default=["formant", "espeak", "flite", "prompts"])
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
