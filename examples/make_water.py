"""Makes water.prmtop.gz and water.rst7: SPC/E water in a 3.1 nm cube after 30 ps at 300 K. Needs OpenMM."""

import gzip
import tempfile
from pathlib import Path

import openmm
import parmed
from openmm import app, unit

DATA_DIRECTORY = Path(__file__).parent.parent / "python/ewaldine/data"
MOLECULE_COUNT = 995  # 0.999 g/mL


def main() -> None:
    force_field = app.ForceField("spce.xml")
    water = app.Modeller(app.Topology(), [])
    water.addSolvent(force_field, model="spce", numAdded=MOLECULE_COUNT)
    start_edge = water.topology.getUnitCellDimensions()[0].value_in_unit(unit.nanometer)
    water.topology.setUnitCellDimensions([3.1] * 3)
    system = force_field.createSystem(water.topology, nonbondedMethod=app.PME, nonbondedCutoff=0.9)
    integrator = openmm.LangevinMiddleIntegrator(300, 2, 0.003)
    integrator.setRandomNumberSeed(1)
    context = openmm.Context(system, integrator)
    context.setPositions(water.positions * (3.1 / start_edge))
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=200)
    integrator.step(10_000)

    flexible = force_field.createSystem(water.topology, nonbondedMethod=app.PME, rigidWater=False)
    positions = context.getState(getPositions=True, enforcePeriodicBox=True).getPositions()
    structure = parmed.openmm.load_topology(water.topology, flexible, xyz=positions)
    structure.save(str(DATA_DIRECTORY / "water.rst7"), overwrite=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        topology = Path(temporary_directory) / "water.prmtop"
        structure.save(str(topology))
        (DATA_DIRECTORY / "water.prmtop.gz").write_bytes(gzip.compress(topology.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
