import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import run_python

import phi_lite as phi


@pytest.fixture
def seen(run):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: ctx.options)
    return lambda name: run("op", np.zeros(1))[name]


def test_blocks_nest_and_unwind(seen):
    default = seen("threads")
    with phi.options(threads=3, fallback="error"):
        with pytest.raises(ZeroDivisionError), phi.options(threads=5):
            assert (seen("threads"), seen("fallback")) == (5, "error")
            raise ZeroDivisionError
        assert seen("threads") == 3
    assert seen("threads") == default


def test_many_settings_stay_apart(seen):
    for threads in range(1, 600):
        with phi.options(threads=threads):
            assert seen("threads") == threads


def test_a_new_thread_starts_from_the_defaults(seen):
    with phi.options(variant="mine"), ThreadPoolExecutor(1) as pool:
        assert (pool.submit(seen, "variant").result(), seen("variant")) == (None, "mine")


def test_tasks_do_not_share_options(seen):
    async def task(threads):
        with phi.options(threads=threads):
            await asyncio.sleep(0)
            return seen("threads")

    async def both():
        return await asyncio.gather(task(3), task(4))

    assert asyncio.run(both()) == [3, 4]


@pytest.mark.parametrize(
    "setting",
    [
        {"fallback": "yes"},
        {"threads": 0},
        {"threads": 1.5},
        {"threads": True},
        {"threads": np.ones(2, int)},
        {"variant": 1},
        {"kernel": "native"},
        {"verify": "no"},
        {"inherit": "no"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    (name,) = setting
    with pytest.raises(phi.InvalidArgumentError, match=f"{name} must be"), phi.options(**setting):
        pass


def test_a_block_can_ignore_the_enclosing_ones(sandbox):
    phi.register_kernel("settings", "cpu", "all")(lambda ctx, x: dict(ctx.options))
    defaults = phi.run("settings", [1])
    with (
        phi.options(kernel=phi.kernels("where")[0], variant="reference"),
        phi.options(inherit=False, threads=3),
    ):
        assert phi.run("settings", [1]) == {**defaults, "threads": 3}


def test_the_environment_gives_the_defaults():
    code = """
        import phi_lite as phi
        phi.register_kernel("op", "cpu", "all")(lambda ctx, x: ctx.options)
        options = phi.run("op", [1])
        print(options["fallback"], options["threads"], options["verify"])
    """
    env = {"PHI_LITE_FALLBACK": "Error", "PHI_LITE_NUM_THREADS": "3", "PHI_LITE_VERIFY": "1"}
    assert run_python(code, env=env).stdout.split() == ["error", "3", "True"]


@pytest.mark.parametrize("name", ["PHI_LITE_FALLBACK", "PHI_LITE_NUM_THREADS", "PHI_LITE_VERIFY"])
def test_a_bad_variable_is_named(name):
    done = run_python("import phi_lite; phi_lite.where_index([1])", env={name: "-2"}, check=False)
    assert f"InvalidArgumentError: {name} must be" in done.stderr
