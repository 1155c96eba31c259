"""The infinite HMM on text: it learns which letters follow which, predicts unseen text, and writes its own.

Usage: python examples/text.py [PICTURE.png [TEXT.txt]]

Without a file, the text is the part of Python's own manual on its execution model.
"""

import re
import sys
from pathlib import Path
from pydoc_data.topics import topics
from string import ascii_lowercase

import matplotlib.pyplot as plt
import numpy as np

import hdphmm

text = Path(sys.argv[2]).read_text(encoding="utf-8") if len(sys.argv) > 2 else topics["execmodel"]
letters, symbols = list(re.sub("[^a-z]+", "_", text.lower())), list("_" + ascii_lowercase)
train, test = letters[:1_000], letters[1_000:5_000]

model = hdphmm.HDPHMM(hdphmm.Categorical(symbols=symbols), kappa=0)
post = model.fit(train, chains=2, seed=0, progress=False)
print(f"States: {np.median(post.n_states):.0f}")

counts = np.array([train.count(symbol) + 0.5 for symbol in symbols])
alone = -np.log2(counts / counts.sum())[[symbols.index(letter) for letter in test]].mean()
bits = -post.score(test, continues=True) / len(test) / np.log(2)
print(f"Bits per held-out letter: {bits:.2f}, against {alone:.2f} from the letters' frequencies alone")
print("It continues:", "".join(train[-30:]), "...", "".join(post.forecast(60, draws=1, seed=0).draws[0]))

emissions = post.summary().nlargest(16, "occupancy")[[f"p[{symbol}]" for symbol in symbols]]
figure, panel = plt.subplots(figsize=(7, 1 + 0.18 * len(emissions)), layout="constrained")
figure.colorbar(panel.imshow(emissions, cmap="Greys", aspect="auto", vmin=0), label="probability")
panel.set_xticks(range(len(symbols)), symbols)
panel.set_yticks(range(len(emissions)), emissions.index, fontsize="small")
panel.set(xlabel="letter", ylabel="state, most used first")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "text.png", dpi=90)
