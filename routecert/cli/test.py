"""`routecert test`: the models' own metrics on the evaluation role."""

from routecert.cli.configuration import Configuration


def main(args: list[str]) -> int:
    metrics = Configuration("test", args).pipeline().test()
    print("\n".join(f"{name:<{max(map(len, metrics))}}  {value:.4f}" for name, value in metrics.items()))
    return 0
