from typing import Any

import numpy as np

def view(capsule: object, dtype: np.dtype[Any], /) -> np.ndarray[Any, Any]: ...
