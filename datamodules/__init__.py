"""One LightningDataModule per benchmark, each divided into the data roles."""

from routecert.datamodules.cube import Cube
from routecert.datamodules.ptbxl import PTBXL
from routecert.datamodules.role_data import RoleDataModule
from routecert.datamodules.simulated import Simulated
from routecert.datamodules.synergy import Synergy

__all__ = ["PTBXL", "Cube", "RoleDataModule", "Simulated", "Synergy"]
