"""One LightningDataModule per benchmark, each divided into the data roles."""

from routecert.datamodules.cube import Cube
from routecert.datamodules.iemocap import IEMOCAP
from routecert.datamodules.mhealth import MHEALTH
from routecert.datamodules.mosei import MOSEI
from routecert.datamodules.own_data import OwnData
from routecert.datamodules.ptbxl import PTBXL
from routecert.datamodules.role_data import RoleDataModule
from routecert.datamodules.simulated import Simulated
from routecert.datamodules.synergy import Synergy

__all__ = [
    "IEMOCAP",
    "MHEALTH",
    "MOSEI",
    "PTBXL",
    "Cube",
    "OwnData",
    "RoleDataModule",
    "Simulated",
    "Synergy",
]
