import pickle

import pytest

import phi_lite as phi


@pytest.mark.parametrize(
    ("name", "builtin"),
    [
        ("InvalidArgumentError", ValueError),
        ("OutOfRangeError", IndexError),
        ("KernelNotFoundError", NotImplementedError),
        ("RegistrationError", ValueError),
        ("BackendUnavailableError", RuntimeError),
        ("DeviceError", RuntimeError),
        ("VerificationError", RuntimeError),
        ("OutOfMemoryError", MemoryError),
    ],
)
def test_each_error_is_a_builtin_too_and_pickles_under_its_public_name(name, builtin):
    error = getattr(phi, name)("why")
    assert isinstance(error, phi.PhiError) and isinstance(error, builtin)
    assert type(type(error).__new__(type(error))) is type(error)  # as tblib unpickles
    assert b"phi_lite_registry" not in pickle.dumps(error)
    assert repr(pickle.loads(pickle.dumps(error))) == f"{name}('why')"


def test_details_survive_pickling():
    assert pickle.loads(pickle.dumps(phi.DeviceError("lost", 2))).code == 2
    error = pickle.loads(pickle.dumps(phi.OutOfRangeError.at("gather_nd", (0, 1), 4, 1, 3)))
    assert (error.position, error.value, error.axis, error.size) == ((0, 1), 4, 1, 3)
    assert str(error).startswith("gather_nd: index[0, 1] is 4, out of range for axis 1 of x with")
