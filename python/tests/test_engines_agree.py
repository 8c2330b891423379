"""Totals against GROMACS, LAMMPS and OpenMM, each reading its own files."""

import numpy as np
import pytest
from file_helpers import compute_system_energy, find_program

import ewaldine

# Chains with a constraint, a bond that excludes nothing, a pair that is listed twice and one that is not excluded, and
# water whose charge sits on a virtual site.
TOP = """[ defaults ]
1 2 yes 0.5 0.75
[ atomtypes ]
C 6 12 0.25 A 0.3 0.1
O OW 8 16 0 A 0.3 0.1
H 1 0 A 0 0
M 0 0 V 0 0
#include "chain.itp"
[ moleculetype ]
SOL 1
[ atoms ]
1 O 1 SOL OW 1 0 16
2 H 1 SOL HW1 1 0.52 1
3 H 1 SOL HW2 1 0.52 1
4 M 1 SOL MW 1 -1.04 0
#ifdef FLEXIBLE
[ bonds ]
1 2 1 0.1 1000
#else
[ settles ]
1 1 0.1 0.16
#endif
[ virtual_sites3 ]
4 1 2 3 1 0.13 0.13
[ exclusions ]
1 2 3 4
2 3 4
3 4
[ system ]
Chains in water
[ molecules ]
SOL 3
Chain 2
sol 4
"""
CHAIN = """[ moleculetype ]
Chain 3
[ atoms ]
1 C 1 AAA C1 1
2 C 1 AAA C2 1 -0.6
3 C 1 AAA C3 1 0.3
4 C 2 BBB C4 1 0.45
5 C 2 BBB C5 1 -0.2
6 C 2 BBB C6 1 -0.35
7 C 2 BBB C7 1 0.15
[ bonds ]
1 2 1 0.15 1000
3 4 2 0.15 1000
4 5 5
5 6 1 0.15 1000
6 7 6 0.15 1000
[ constraints ]
2 3 1 0.15
[ pairs ]
1 4 1
2 5 1
2 5 1
1 6 1
"""
MDP = """coulombtype = PME
rcoulomb = 1.0
rvdw = 1.0
rlist = 1.0
verlet-buffer-tolerance = -1
ewald-rtol = 1e-7
pme-order = 8
fourierspacing = 0.06
coulomb-modifier = none
continuation = yes
"""


def compute_energy(*files, **options):
    return compute_system_energy(ewaldine.load(*files, **options), 1e-9)


def write_chains(directory):
    (directory / "chain.itp").write_text(CHAIN)
    (directory / "in.top").write_text(TOP)
    rng, lines = np.random.default_rng(1), []
    for number, size in enumerate([4] * 3 + [7] * 2 + [4] * 4):
        shape = np.array([[0, 0, 0], [0.08, 0.06, 0], [-0.08, 0.06, 0], [0, 0.0156, 0]])
        shape = shape if size == 4 else np.cumsum(rng.uniform(0.03, 0.1, (7, 3)), 0)
        for x, y, z in shape + np.array([number % 3, number // 3, rng.uniform(0, 3)]) * 0.8:
            lines.append(f"{number + 1:5}{'X':<5}{'X':>5}{len(lines) + 1:5}{x:9.4f}{y:9.4f}{z:9.4f}")
    (directory / "in.gro").write_text(
        "\n".join(["chains", str(len(lines)), *lines, "2.6 2.5 2.4 0 0 0.5 0 -0.7 0.3", ""])
    )
    return directory / "in.top", directory / "in.gro"


@pytest.mark.parametrize("name", ["chains", "ala3.solv", "spc-and-methanol"])
def test_gromacs(name, tmp_path, request):
    gmx = find_program("gmx", tmp_path)
    if name == "chains":
        top, gro = write_chains(tmp_path)
    else:
        top, gro = (request.getfixturevalue("reference") / f"formats/gro/{name}.{kind}" for kind in ("top", "gro"))
    (tmp_path / "grompp.mdp").write_text(MDP)
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    gmx(f"mdrun -rerun {gro} -nt 1 -nb cpu -pme cpu")
    gmx("energy -dp -xvg none", "Coulomb-(SR)\nCoul.-recip.\n" + "Coulomb-14\n" * (name != "spc-and-methanol"))
    expected = np.loadtxt(tmp_path / "energy.xvg")[1:].sum()
    tpr = tmp_path / "topol.tpr"
    for files in ((top, gro), (tpr, gro), (tpr,)):
        assert compute_energy(*files) == pytest.approx(expected, rel=2e-5, abs=0.01)
    rescaled = [compute_energy(topology, gro, bond_scales=(0, 0.2, 0.7)) for topology in (top, tpr)]
    assert rescaled[0] == pytest.approx(rescaled[1], rel=1e-6)
    assert ewaldine.load(tpr).select("resid 2").tolist() == ewaldine.load(top, gro).select("resid 2").tolist()


@pytest.mark.parametrize(
    ("pairs", "parameters"),
    [
        ("3 6 2 0.4 0.7 -0.2 0.3 0.1\n1 5 2\n[ pairs_nb ]\n1 7 1 0.5 0.6 0.3 0.1\n", "epsilon-r = 3\n"),
        ("", "ewald-geometry = 3dc\nmts = yes\n"),
    ],
)
def test_gromacs_pair_charges_and_run_parameters(pairs, parameters, tmp_path):
    gmx = find_program("gmx", tmp_path)
    top, gro = write_chains(tmp_path)
    (tmp_path / "chain.itp").write_text(CHAIN + pairs)
    gro.write_text(gro.read_text().replace("2.6 2.5 2.4 0 0 0.5 0 -0.7 0.3", "2.6 2.5 9"))
    (tmp_path / "grompp.mdp").write_text(MDP.replace("0.06", "0.08") + parameters)
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    gmx("mdrun -nt 1 -nb cpu -pme cpu")
    gmx("energy -dp -xvg none", "Coulomb-(SR)\nCoul.-recip.\nCoulomb-14\n")
    expected, tpr = np.loadtxt(tmp_path / "energy.xvg")[1:].sum(), tmp_path / "topol.tpr"
    assert compute_energy(tpr) == pytest.approx(expected, rel=2e-5, abs=0.01)
    assert load_exclusions(top, gro) == pytest.approx(load_exclusions(tpr), rel=1e-6)
    # Its periodicity also applies to other files, in which a slab may be wrapped.
    system = ewaldine.load(tpr)
    np.savez(
        tmp_path / "a.npz", positions=np.c_[system.positions[:, :2], (system.positions[:, 2] - 1) % 9], cell=system.cell
    )
    assert compute_energy(tpr, tmp_path / "a.npz") == pytest.approx(expected, rel=2e-5, abs=0.01)


def test_a_dielectric_boundary_is_rejected(tmp_path):
    gmx = find_program("gmx", tmp_path)
    top, gro = write_chains(tmp_path)
    (tmp_path / "grompp.mdp").write_text(f"{MDP}epsilon-surface = 80\n")
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    with pytest.raises(ewaldine.FileError, match=r"epsilon-surface = 80.*--periodic"):
        compute_energy(tmp_path / "topol.tpr", gro)
    actual = compute_energy(tmp_path / "topol.tpr", gro, periodic=[True] * 3)
    assert actual == pytest.approx(compute_energy(top, gro), rel=1e-5)


def load_exclusions(*files):
    system = ewaldine.load(*files)
    return dict(zip(map(tuple, system.exclusions.tolist()), system.exclusion_scales.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "is_excluded"),
    [
        ("[ polarization ]\n6 7 1 0.001", True),
        ("[ polarization ]\n6 7 2 0.001 0.1 1", True),
        ("[ constraints ]\n6 7 2 0.1", False),
        ("[BONDS] and more\n6 \\\n7 05", True),
        ("[ bonds ]\n; a drawing \\\n6 7 5", False),
        ("[ ex-clu_sions ]\n6 7", True),
        ("[ angles ]\n  #ifdef X\n[ bonds ]\n6 7 5\n  # endif", False),
        ("#define X\n#ifdef X\n#undef X\n#endif\n#ifndef X\n#define X 7 5\n#endif\n[ bonds ]\n6 X", True),
        ("#define X Y Z\n#define Y 7\n#define Z Z_\n#define Z_ 5\n[ bonds ]\n6 X", True),
        ("[ bonds ]\n#ifdef X\n#ifdef Y\n#else\n6 7 5\n#endif\n#else\n1 7 5\n#endif", False),
    ],
)
def test_a_topology_reads_as_in_grompp(text, is_excluded, tmp_path):
    gmx = find_program("gmx", tmp_path)
    top, gro = write_chains(tmp_path)
    (tmp_path / "chain.itp").write_text(f"{CHAIN}{text}\n")
    (tmp_path / "grompp.mdp").write_text(MDP)
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    assert load_exclusions(top, gro) == load_exclusions(tmp_path / "topol.tpr")
    assert ((17, 18) in load_exclusions(top, gro)) == is_excluded


def test_interactions_between_molecules(tmp_path):
    gmx = find_program("gmx", tmp_path)
    top, gro = write_chains(tmp_path)
    baseline, tpr = compute_energy(top, gro), tmp_path / "topol.tpr"
    (tmp_path / "grompp.mdp").write_text(MDP)

    top.write_text(TOP + "[ intermolecular_interactions ]\n[ bonds ]\n13 20 6 1 10\n")
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    assert [compute_energy(top, gro), compute_energy(tpr)] == pytest.approx([baseline, baseline], rel=1e-5)

    top.write_text(TOP + "[ intermolecular_interactions ]\n[ pairs ]\n13 20 1\n")
    gmx(f"grompp -c {gro} -p {top} -maxwarn 99")
    for topology in (top, tpr):
        with pytest.raises(ewaldine.FileError, match="pairs between molecules"):
            ewaldine.load(topology, gro)


def test_included_files(tmp_path, monkeypatch):
    top, gro = write_chains(tmp_path)
    expected = load_exclusions(top, gro)
    (directory := tmp_path / "parts").mkdir()
    (tmp_path / "chain.itp").write_text('#include "parts/chain.itp"\n')
    (directory / "chain.itp").write_text(
        f'#include "empty.itp"\n#include "note.itp"\n{CHAIN}', "utf-8-sig", newline="\r\n"
    )
    (tmp_path / "note.itp").write_text("; in \N{LATIN CAPITAL LETTER A WITH RING ABOVE}\n", "latin-1")
    (directory / "empty.itp").touch()
    (other_directory := tmp_path / "elsewhere").mkdir()
    (other_directory / "chain.itp").write_text(CHAIN.replace("Chain 3", "Chain 1"))
    monkeypatch.chdir(other_directory)
    assert load_exclusions(top, gro) == expected

    (directory / "empty.itp").write_text("#error no ions here\n")
    with pytest.raises(ewaldine.FileError, match=r"empty\.itp: line 1: grompp would stop.*no ions here"):
        ewaldine.load(top, gro)
    (directory / "empty.itp").write_text("".join(f"#define M{k} M{k + 1} M{k + 1}\n" for k in range(60)) + "M0\n")
    with pytest.raises(ewaldine.FileError, match=r"empty\.itp: line 61: expanding macro M\d+ exceeds the limit"):
        ewaldine.load(top, gro)
    (directory / "empty.itp").unlink()
    with pytest.raises(ewaldine.FileError, match=r"chain\.itp: it includes empty\.itp, which is not found"):
        ewaldine.load(top, gro)


def write_data(path, style):
    """Its atoms are out of order, with gaps in their numbers, in a skewed cell that does not start at the origin."""
    rng = np.random.default_rng(2)
    positions = np.cumsum(rng.uniform(0.4, 1.3, (6, 5, 3)), 1) + rng.uniform(0, 20, (6, 1, 3))
    charges = rng.uniform(-1, 1, 30)
    coordinates = [" ".join(map(str, position)) for position in positions.reshape(-1, 3)]
    molecules = [k // 5 + 1 if style == "full" else "" for k in range(30)]
    rows = [f"{2 * k + 1} {molecules[k]} 1 {charges[k]} {coordinates[k]} 0 0 0" for k in rng.permutation(30)]
    bonds = [f"{k + 1} 1 {2 * k + 1} {2 * k + 3}" for k in range(29) if k % 5 < 4 and style == "full"]
    counts = [f"{len(bonds)} bonds", "1 bond types"] if bonds else []
    box = ["-3 22 xlo xhi", "1 25 ylo yhi", "0 26  zlo  zhi", "5 -4 3 xy xz yz"]
    sections = ["", "Masses", "", "1 12", "", "Atoms", "", *rows] + (["", "Bonds", "", *bonds] if bonds else [])
    path.write_text("\n".join(["Atoms in a box", "", "30 atoms", "1 atom types", *counts, *box, *sections, ""]))
    return path


@pytest.mark.parametrize(
    ("name", "style", "scales"),
    [
        ("", "charge", None),
        ("", "full", None),
        ("", "full", (0, 0.3, 0.5)),
        ("data.spce_monoclinic_sample_periodic4", "full", None),
    ],
)
def test_lammps(name, style, scales, tmp_path, request):
    lammps = find_program("lmp", tmp_path)
    path = (
        request.getfixturevalue("reference") / "formats/lammps" / name
        if name
        else write_data(tmp_path / "data.x", style)
    )
    special = "special_bonds coul {} {} {}".format(*scales) if scales else ""
    script = f"""units real
        atom_style {style}
        {special}
        pair_style zero 10 nocoeff
        {"bond_style zero nocoeff" if style == "full" else ""}
        {"angle_style zero nocoeff" if name else ""}
        read_data {path} nocoeff
        pair_style coul/long 10
        pair_coeff * *
        {"bond_coeff *" if style == "full" else ""}
        {"angle_coeff *" if name else ""}
        pair_modify table 0
        kspace_style ewald 1e-9
        run 0
        print "total $(ecoul + elong)"
        write_data again.data nocoeff
        write_dump all custom scaled.dump id xs ys zs q modify format float %.16g
        write_dump all custom unwrapped.dump zu yu xu type id modify format float %.16g units yes
    """
    expected = 4.184 * float(lammps("-log none", script).split("\ntotal ")[1].split()[0])
    # LAMMPS's erfc is good to 1.5e-7 of each pair's bare energy, which in water is 400 kJ/mol for each atom.
    tolerance = 1.5e-7 * 400 * len(ewaldine.load(path).charges)
    for files in (
        [path],
        [tmp_path / "again.data"],
        [path, tmp_path / "scaled.dump"],
        [path, tmp_path / "unwrapped.dump"],
    ):
        assert compute_energy(*files, bond_scales=scales) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("topology", "coordinates"),
    [
        ("amber/tip4p.parm7", "amber/tip4p.rst7"),
        ("amber/peptide_with_tip4p.prmtop", "amber/peptide_with_tip4p.inpcrd"),
        ("gro/ala3.solv.top", "gro/ala3.solv.gro"),
    ],
)
def test_openmm(topology, coordinates, reference):
    mm, app = pytest.importorskip("openmm"), pytest.importorskip("openmm.app")
    topology, coordinates = (str(reference / "formats" / name) for name in (topology, coordinates))
    loaded = ewaldine.load(topology, coordinates)
    reader = app.GromacsTopFile if topology.endswith(".top") else app.AmberPrmtopFile
    system = reader(
        topology, periodicBoxVectors=app.internal.unitcell.reducePeriodicBoxVectors(loaded.cell)
    ).createSystem(app.PME, 0.5)
    (force,) = (force for force in system.getForces() if isinstance(force, mm.NonbondedForce))
    for atom in range(force.getNumParticles()):
        force.setParticleParameters(atom, force.getParticleParameters(atom)[0], 1, 0)
    for index in range(force.getNumExceptions()):
        force.setExceptionParameters(index, *force.getExceptionParameters(index)[:3], 1, 0)
    force.setForceGroup(7)
    force.setEwaldErrorTolerance(3e-6)
    context = mm.Context(system, mm.VerletIntegrator(1), mm.Platform.getPlatform("Reference"))
    context.setPositions(
        (app.GromacsGroFile if topology.endswith(".top") else app.AmberInpcrdFile)(coordinates).positions
    )
    expected = context.getState(energy=True, groups={7}).getPotentialEnergy()._value
    assert compute_energy(topology, coordinates) == pytest.approx(expected, rel=2e-5)
