from phi_lite.testing import suite

test_conformance = suite("opencl")
