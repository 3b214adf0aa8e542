"""Names for the array types used throughout."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bits = NDArray[np.uint8]
Pcm = Floats | NDArray[np.int16] | bytes
