"""Who spoke when: four made-up voices, or your own recording. Needs the `audio` extra.

Usage: python examples/diarization.py [PICTURE.png [TALK.wav [REFERENCE.rttm]]]
"""

import sys

import hdphmm
from hdphmm.diarization import synthesise_conversation

if len(sys.argv) > 2:
    result = hdphmm.diarize(sys.argv[2])
    reference = sys.argv[3] if len(sys.argv) > 3 else None
else:
    samples, rate, reference = synthesise_conversation(speakers=4, seconds=120, seed=0)
    result = hdphmm.diarize(samples, rate, name="conversation", progress=False)

print(result)
print(result.turns.head())
if reference is not None:
    print(result.score(reference))

figure = result.plot(reference)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "diarization.png", dpi=90)
