"""Run RouteCert from a checkout: `python train.py --help`."""

from routecert.cli import run

if __name__ == "__main__":
    run()
