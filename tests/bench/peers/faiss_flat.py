"""faiss_flat.py REFERENCE.npy K QUERIES.npy...: times faiss's flat index, and saves all indices as peer.npy."""

import sys
import time

import faiss
import numpy as np

started = time.perf_counter()
reference = np.load(sys.argv[1])
index = faiss.IndexFlatL2(reference.shape[1])
index.add(reference)
found = [index.search(np.load(queries), int(sys.argv[2]))[1] for queries in sys.argv[3:]]
np.save("peer.npy", np.concatenate(found))
print(time.perf_counter() - started)
