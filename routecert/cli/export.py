"""`routecert export`: write a run's newest certified policy as a bundle."""

from pathlib import Path

from routecert.cli.parsing import CommandParser
from routecert.run_folder import RunFolder


def main(args: list[str]) -> int:
    parser = CommandParser("export")
    parser.add_argument("--run_dir", type=Path, required=True, help="a run folder with a certificate")
    parser.add_argument(
        "--out", type=Path, required=True, help="the bundle: a folder that does not exist yet"
    )
    options = parser.parse_args(args)
    from routecert.deploy.export import export

    bundle_id = export(RunFolder(options.run_dir), options.out)
    print(f"Bundle: {options.out}\nId: {bundle_id}")
    return 0
