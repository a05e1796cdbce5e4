import functools

import phi_lite as phi


@functools.cache
def cuda_missing_reason():
    try:
        phi.to_tensor([0], place="cuda")
    except phi.BackendUnavailableError as error:
        return str(error)
    return None
