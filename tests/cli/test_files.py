"""The files that `run` reads and writes."""

import errno
import io
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

import phi_lite as phi

VALUES = [[0, 3, 0], [5, 0, 7]]
MASK = "'[true, false]'"


def saved(array, save=np.save):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def header(shape, descr="<f4"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    return saved(fields, npy.write_array_header_1_0)


GOOD = saved(np.array(VALUES, "float32"))


def read_back(cli, path, options=""):
    phi.register_kernel("same", "cpu", "all")(same)
    return cli.json(f"run same '{path}' {options}")["outputs"][0]["values"]


def same(ctx, x):
    return x


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("dtype", "order"), [(">f4", "C"), ("<i4", "F"), (">i4", "F")])
def test_any_byte_order_and_memory_order(cli, dtype, order, version):
    with open("x.npy", "wb") as file:
        npy.write_array(file, np.array(VALUES, dtype, order=order), version)
    assert read_back(cli, "x.npy") == read_back(cli, "x.npy", "--dtype int8") == VALUES
    found = cli.json("run where_index x.npy --place xpu")["outputs"][0]["values"]
    assert found == [[0, 1], [1, 0], [1, 2]]


@pytest.mark.parametrize("array", [np.array(4), np.zeros((2, 0))])
def test_0d_and_empty_arrays(cli, array):
    np.save("x.npy", array)
    assert read_back(cli, "x.npy") == array.tolist()


@pytest.mark.parametrize("name", ["[red]x[1].npy", "[1]x", "données 1.NPY", "weights.bin"])
def test_the_contents_count_and_not_the_name(cli, name):
    Path(name).write_bytes(GOOD)
    assert read_back(cli, name) == VALUES


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe(cli):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[GOOD], daemon=True).start()
    assert read_back(cli, "pipe") == VALUES


class Bomb:
    def __reduce__(self):
        return os.mkdir, ("exploded",)


BAD = {
    "empty": (b"", "is empty"),
    "cut in the magic": (GOOD[:4], "truncated or damaged header"),
    "cut in the header": (GOOD[:40], "truncated or damaged header"),
    "cut in the data": (GOOD[:-1], "is truncated: its header says float32 of shape (2, 3)"),
    "two arrays": (GOOD + GOOD, "holds several arrays"),
    "terabyte": (header((250_000_000_000,)) + b"abcd", "1,000,000,000,000 bytes, but 4 follow"),
    "negative shape": (header((-1,)), "damaged header"),
    "endless empty shape": (header((0, 2**62, 2**62)), "too large"),
    "long header": (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "damaged header"),
    "unclosed header": (GOOD.replace(b"}", b" "), "damaged header"),
    "object array": (saved(np.array([Bomb()])), "pickled Python objects"),
    "pickle": (pickle.dumps(Bomb()), "is a pickle"),
    "archive": (saved(np.ones(1), np.savez), "is a zip archive"),
    "text": (b"0,1\n1,0\n", "is not a .npy file"),
    "strings": (saved(np.array(["a"])), "dtype <U1, which no kernel takes"),
    "raw pairs": (header((1,), "<V2") + b"ab", "pass --dtype bfloat16"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named_with_its_fault(cli, case):
    contents, fault = BAD[case]
    Path("[b]x.npy").write_bytes(contents)
    message = cli.mistake("run where_index [b]x.npy")
    assert message.startswith("error: [b]x.npy ")
    assert fault in message
    assert not Path("exploded").exists()


def test_a_wrong_name_gets_the_right_one(cli):
    Path("mask.npy").write_bytes(GOOD)
    for wrong in "msak.npy", "mask", "mask.npz":
        assert "Did you mean 'mask.npy'?" in cli.mistake(f"run where_index {wrong}")
    assert "Did you mean" not in cli.mistake("run where_index x.npy")
    assert "cannot be read" in cli.mistake("run where_index .")


def test_dtype_does_not_change_a_files_integers(cli):
    np.save("x.npy", [256.0])
    assert "a value that uint8 cannot" in cli.mistake("run where_index x.npy --dtype uint8")


def test_one_output_goes_to_npy_and_several_to_npz(cli):
    done = cli("run where_index '[0,1]' --place xpu -o out.npy")
    assert (done.err, np.load("out.npy").tolist()) == ("Wrote out.npy\n", [[1]])
    cli("run where_index_static '[0,1]' --attr size=1 -o out.npz")
    with np.load("out.npz") as archive:
        assert {name: archive[name].tolist() for name in archive} == {"indices": [[1]], "count": 1}


def test_bfloat16_makes_the_round_trip(cli):
    assert "no bfloat16" in cli(f"run masked_select '[1.5,2]' {MASK} --dtype bfloat16 -o x.npy").err
    assert read_back(cli, "x.npy", "--dtype bfloat16") == [1.5]


def test_a_failed_output_leaves_the_old_file_whole(cli, monkeypatch):
    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.npy").write_bytes(GOOD)
    assert "out of range" in cli.mistake("run gather_nd '[1]' '[[5]]' -o out.npy")
    assert "Name a .npz" in cli.mistake(f"run where_grad {MASK} '[1,2]' -o out.npy")
    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "No space left" in cli.mistake("run where_index '[1]' -o out.npy")
    assert (os.listdir(), Path("out.npy").read_bytes()) == (["out.npy"], GOOD)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and modes")
def test_an_output_keeps_its_link_and_its_mode(cli):
    Path("real.npy").touch(0o600)
    Path("link.npy").symlink_to("real.npy")
    cli("run count_nonzero '[1,1]' -o link.npy")
    assert (np.load("real.npy"), Path("real.npy").stat().st_mode & 0o777) == (2, 0o600)
