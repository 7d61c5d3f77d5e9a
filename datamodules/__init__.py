"""One LightningDataModule per benchmark, each divided into the data roles."""

from routecert.datamodules.benchmarks.iemocap import IEMOCAP
from routecert.datamodules.benchmarks.mhealth import MHEALTH
from routecert.datamodules.benchmarks.mosei import MOSEI
from routecert.datamodules.benchmarks.ptbxl import PTBXL
from routecert.datamodules.case_set import CaseSet
from routecert.datamodules.generated.cube import Cube
from routecert.datamodules.generated.simulated import Simulated
from routecert.datamodules.generated.synergy import Synergy
from routecert.datamodules.own.own_data import OwnData
from routecert.datamodules.role_data import RoleDataModule, Split
from routecert.datamodules.unit_data import UnitDataModule

DATA_SETS: dict[str, type[RoleDataModule]] = {
    kind.__name__: kind for kind in (IEMOCAP, MHEALTH, MOSEI, PTBXL, Cube, OwnData, Simulated, Synergy)
}
__all__ = [
    "IEMOCAP",
    "MHEALTH",
    "MOSEI",
    "PTBXL",
    "CaseSet",
    "Cube",
    "OwnData",
    "RoleDataModule",
    "Simulated",
    "Split",
    "Synergy",
    "UnitDataModule",
]
