import numpy as np
from hypothesis import strategies as st

rngs = st.integers(0, 99).map(np.random.default_rng)
sizes = st.integers(1, 70)
