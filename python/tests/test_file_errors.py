"""Error messages, and the limits on what a small file may expand to."""

import bz2
import gzip
import io
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from file_helpers import CASES, compute_system_energy, write_file
from hypothesis import given
from hypothesis import strategies as st

import ewaldine

TOP, GRO = CASES / "g96/a.top", CASES / "top-pairs-type2/a.gro"
TEXT_CASES = [
    ("amber-mdcrd/a.prmtop", "amber-mdcrd/a.crd"),
    ("prmtop-box-only/a.prmtop", "prmtop-box-only/a.rst7"),
    ("mmcif/a.prmtop", "mmcif/a.cif"),
    ("g96/a.top", "g96/a.g96"),
    ("top-pairs-type2/a.top", "top-pairs-type2/a.gro"),
    ("lmp-dump/a.data", "lmp-dump/a.lammpstrj"),
    ("poscar/a.xyz", "poscar/POSCAR"),
    ("psf-no-segid/a.psf", "psf-no-segid/a.pdb"),
    ("mol2-spaces-line/a.mol2",),
    ("cif-p21n-by-name/in.cif",),
]


def test_a_file_error_survives_pickling(tmp_path):
    with pytest.raises(ewaldine.FileError) as raised:
        ewaldine.load(tmp_path / "absent.pqr")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (ewaldine.FileError, f"{tmp_path}/absent.pqr: No such file or directory")


@pytest.mark.parametrize("names", [*TEXT_CASES, ("tpr-epsilon-r/a.tpr",), ("mmcif/a.prmtop", "nc-femtoseconds/a.nc")])
@pytest.mark.parametrize("suffix", ["", ".xtc", ".pdb.gz"])
def test_the_content_identifies_a_misnamed_file(names, suffix, tmp_path):
    copies = []
    for index, name in enumerate(names):
        data = (CASES / name).read_bytes()
        data = data if b"\0" in data else b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")
        copies.append(write_file(tmp_path / f"{index}{suffix}", data if suffix else gzip.compress(data)))
    actual, expected = ewaldine.load(*copies), ewaldine.load(*(CASES / name for name in names))
    for name in ("positions", "charges", "cell", "exclusions"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("a.xtc", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.pdb", "<!DOCTYPE html>\n", "HTML page"),
        ("a.cpt", struct.pack(">i", 171817), "GROMACS checkpoint"),
        ("a.xml", "<ForceField/>", "XML file of type ForceField"),
        ("a.xml", "<State>\n<Positions>", "malformed or incomplete at line 2"),
        ("a.dcd", "hello\n", "not a valid DCD trajectory: it holds text that starts with 'hello'"),
        ("a.gro", GRO.read_text().encode("utf-16"), "not UTF-8"),
        ("a.gro", GRO.read_text().replace("0.350", "0,350"), "expected a number, found '0,350', which is on line 6"),
        ("a.gro.gz", gzip.compress(GRO.read_bytes())[:-20], "compressed data end early"),
        ("a.xst", "#$LABELS step a_x\n0 1\n1 1\n", "XST file with 2 cells"),
        ("a.nc", (CASES / "nc-femtoseconds/a.nc").read_bytes().replace(b"degree", b"furlon"), "unknown unit 'furlon'"),
        ("a.data", "title\n2 atom types\n?1 2 3 xy xz yz\n", "numbers and a keyword in its header"),
        ("a.gro", "", "the file is empty"),
        ("a.prmtop", (CASES / "mmcif/a.prmtop").read_text(), "this AMBER prmtop has no coordinates"),
        ("a.pqr", "ATOM 1 O A 1 1.0 2.0 3.0 1.5 -0.5\n", "charge before the radius"),
        ("a.mol2", (CASES / "mol2-spaces-line/a.mol2").read_text().replace("90 1 1", "90 14 1"), "space group 14"),
        ("a.top", TOP.read_text().replace("M 1\n", "N 1\n"), r"line 24: no \[ moleculetype \] defines the molecule N"),
        ("a.top", TOP.read_text().replace("1 4 1", "1 x 1"), r"line 19: '1 x 1' is not a valid entry of \[ pairs \]"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_error_message_names_the_cause(name, content, phrase, tmp_path):
    with pytest.raises(ewaldine.FileError, match=f"{name}: .*{phrase}"):
        list(ewaldine.load(TOP, write_file(tmp_path / name, content)).frames())


@pytest.mark.parametrize("names", TEXT_CASES)
@given(st.data())
def test_corrupt_file_gives_a_result_or_a_one_line_error(tmp_path_factory, names, data):
    paths = [CASES / name for name in names]
    index = data.draw(st.integers(0, len(paths) - 1))
    text = paths[index].read_text()
    start = data.draw(st.integers(0, len(text)))
    text = (
        text[:start] + data.draw(st.sampled_from(["", "x", "\n", "-"])) + text[start + data.draw(st.integers(0, 99)) :]
    )
    paths[index] = write_file(tmp_path_factory.getbasetemp() / paths[index].name, text)
    try:
        frames = list(ewaldine.load(*paths).frames())
    except ewaldine.FileError as error:
        assert not any(word in error.cause for word in ("Error", "again", "\n"))
    else:
        assert all(frame.positions.shape == (len(frame.charges), 3) for frame in frames)


def check_early_rejection(phrase, *paths, max_bytes=50e6):
    tracemalloc.start()
    try:
        with pytest.raises(ewaldine.FileError, match=phrase):
            list(ewaldine.load(*paths).frames())
        assert tracemalloc.get_traced_memory()[1] < max_bytes
    finally:
        tracemalloc.stop()


def test_unpacked_size_limit(tmp_path):
    for name, compress in (("a.gro.bz2", bz2.compress), ("a.gro.gz", gzip.compress)):
        check_early_rejection("limit of 32 MiB", TOP, write_file(tmp_path / name, 4000 * compress(b" " * 2**20)))
    np.savez_compressed(tmp_path / "a.npz", positions=np.zeros((2**22, 3)))
    check_early_rejection("limit of 32 MiB", tmp_path / "a.npz")


def test_topology_limits(tmp_path, monkeypatch):
    top, text = tmp_path / "a.top", TOP.read_text()
    hub = "[ atoms ]\n" + "1 C 1 A C 1 1\n" * 3000 + "[ bonds ]\n" + "".join(f"1 {k}\n" for k in range(2, 3000))
    check_early_rejection("limit of 100", write_file(top, text.replace("M 3", "M 1000000000")), GRO)
    check_early_rejection("limit of 50,000,000", write_file(top, text.replace("M 1\n", "M 30000000\n")), GRO)
    check_early_rejection("the topology has 45000000", write_file(top, text.replace("M 1\n", "M 9000000\n")), GRO)
    check_early_rejection("limit of 64 nested includes", write_file(top, '#include "a.top"\n'), GRO)
    np.savez(tmp_path / "a.npz", positions=np.zeros((3005, 3)))
    check_early_rejection(
        "paths along bonds", write_file(top, text.replace("[ pairs ]", f"{hub}[ pairs ]")), tmp_path / "a.npz"
    )
    monkeypatch.setattr("ewaldine.files._directives.MAX_INCLUDE_COUNT", 500)
    for level in range(40):
        write_file(tmp_path / f"{level}.itp", 2 * f'#include "{level + 1}.itp"\n')
    for leaf, phrase in (("", "limit of 500 includes"), (f"; {'x' * 999}\n" * 99, "limit of 1 MiB plus 8 times")):
        write_file(tmp_path / "40.itp", leaf)
        check_early_rejection(phrase, write_file(top, f'#include "0.itp"\n{text}'), GRO)


def format_npz_header(shape):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file, file.open("positions.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return archive.getvalue()


COUNT = 2_000_000_000
HEADERS = {
    "a.xtc": struct.pack(">2i", 1995, COUNT) + bytes(100),
    "a.trr": struct.pack(">3i12s11i", 1993, 13, 12, b"GMX_trn_file", *[0] * 10, COUNT) + bytes(100),
    "a.dcd": struct.pack("<i4s21i3i3i", 84, b"CORD", *[0] * 19, 24, 84, 4, 0, 4, 4, COUNT, 4) + bytes(100),
    "a.coor": struct.pack("<i", COUNT) + bytes(96),
    "a.npz": format_npz_header((COUNT, 3)),
    "a.gro": f"title\n{COUNT}\n",
    "a.xyz": f"{COUNT}\n\nH 0 0 0\n",
    "a.rst7": f"title\n{COUNT}\n" + "   1.0000000" * 6 + "\n",
    "a.lammpstrj": (CASES / "lmp-dump/a.lammpstrj").read_text().replace("\n4\n", f"\n{COUNT}\n"),
    "POSCAR": (CASES / "poscar/POSCAR").read_text().replace("\n4\n", f"\n{COUNT}\n"),
}


@pytest.mark.parametrize("name", HEADERS)
def test_a_headers_count_is_checked_against_the_size(name, tmp_path):
    check_early_rejection(f"declares.*{COUNT}", TOP, write_file(tmp_path / name, HEADERS[name]), max_bytes=200e6)


def test_pairs_with_charges_that_no_scale_expresses(tmp_path):
    text = (CASES / "top-pairs-type2/a.top").read_text().replace("1 0.3 12", "1 0 12")
    with pytest.raises(ewaldine.FileError, match="molecule M, the pair of atoms 1 and 4 has the charge product"):
        ewaldine.load(write_file(tmp_path / "a.top", text), GRO)
    expected = ewaldine.load(write_file(tmp_path / "b.top", text.replace("2 1.0 0.3 0.4 0.3 0.1", "1")), GRO)
    actual = ewaldine.load(tmp_path / "a.top", GRO, bond_scales=(0, 0, 0.8333))
    assert compute_system_energy(actual) == pytest.approx(compute_system_energy(expected))
